FROM python:{python}-slim
WORKDIR /app
COPY requirements.txt *.whl ./
RUN pip install --no-cache-dir --requirement requirements.txt
COPY --chown=nobody model.skops ./
{copy_encoder}{journal}USER nobody
EXPOSE 8000
CMD {command}
