# The image for rayjob.yaml. From the root of this repository: docker build --file configs/Dockerfile .
FROM rayproject/ray:2.61.0-py311-gpu
WORKDIR /home/ray/cvrunner
COPY --chown=ray pyproject.toml README.md LICENSE ./
COPY --chown=ray cvrunner cvrunner
COPY --chown=ray configs configs
RUN pip install --no-cache-dir --constraint configs/constraints.txt '.[all]'
