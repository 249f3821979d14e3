"""Running a project's pipeline: its DVC stages, their processes, and their results."""
