# For `prefect deploy --all` with a process worker. `rarefold schedule` does not use this file.
name: rarefold

build:
  # Reads the schedules from params.yaml.
  - rarefold.orchestration.deployments.from_params:
      id: params

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ params.root }}"

definitions:
  shared: &shared
    parameters:
      project: "{{ params.root }}"
    # A lock keeps a deployment's runs from overlapping. This limit stops a burst of late runs, and
    # its second slot lets a run start while one that died in a reboot still holds the first.
    concurrency_limit:
      limit: 2
      collision_strategy: CANCEL_NEW
    work_pool:
      name: rarefold
      job_variables:
        env:
          DO_NOT_TRACK: "1"

deployments:
  - <<: *shared
    name: "pipeline-{{ params.suffix }}"
    entrypoint: flows/pipeline.py:pipeline
    schedules:
      - cron: "{{ params.pipeline.cron }}"
        active: "{{ params.pipeline.active }}"
        timezone: "{{ params.timezone }}"
  - <<: *shared
    name: "update-{{ params.suffix }}"
    entrypoint: flows/inboxes.py:update
    schedules:
      - cron: "{{ params.update.cron }}"
        active: "{{ params.update.active }}"
        timezone: "{{ params.timezone }}"
  - <<: *shared
    name: "score-{{ params.suffix }}"
    entrypoint: flows/inboxes.py:score
    schedules:
      - cron: "{{ params.score.cron }}"
        active: "{{ params.score.active }}"
        timezone: "{{ params.timezone }}"
  - <<: *shared
    name: "monitor-{{ params.suffix }}"
    entrypoint: flows/monitor.py:monitor
    schedules:
      - cron: "{{ params.monitor.cron }}"
        active: "{{ params.monitor.active }}"
        timezone: "{{ params.timezone }}"
