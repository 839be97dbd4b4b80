# One image serves as the SuperLink, the job and every site.
ARG PYTHON_IMAGE=python:3.11-slim

# The dependencies, listed apart so that other changes to the project do not install them again.
# Ray is left out: only simulations use it.
FROM ${PYTHON_IMAGE} AS listing
COPY pyproject.toml /
RUN python -c "import tomllib; p = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['onnx'], sep='\n')" > /requirements.txt \
 && sed -i 's/\[simulation\]//' /requirements.txt

FROM ${PYTHON_IMAGE}
ENV FLWR_TELEMETRY_ENABLED=0 \
    FLWR_DISABLE_UPDATE_CHECK=1 \
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 \
    FLWR_SUPEREXEC_TASK_POLL_INTERVAL=0.5 \
    OPENBLAS_NUM_THREADS=1 \
    PYTHONUNBUFFERED=1 \
    HOME=/tmp
WORKDIR /work

# A stock node starts a process for each message, so all bytecode is compiled here, even that of the
# standard library, which the base image comes without.
COPY --from=listing /requirements.txt /source/
COPY constraints.txt /source/
RUN cd /source \
 && python -m pip install --no-cache-dir --no-compile -c constraints.txt -r requirements.txt \
 && python -c "import compileall, re, sysconfig; [compileall.compile_dir(sysconfig.get_path(part), \
quiet=2, workers=0, rx=re.compile('/tests?/')) for part in ('stdlib', 'purelib')]"

COPY . /source/
RUN touch /source/README.md \
 && python -m pip install --no-cache-dir --compile --no-deps /source \
 && tr -d '\r' < /source/fedboost/server/deploy/image/as-owner.sh > /usr/local/bin/as-owner \
 && chmod 755 /usr/local/bin/as-owner \
 && install -d -o 10001 -g 10001 /work/store /work/record /work/runs

USER 10001:10001
