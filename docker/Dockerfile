# Any Debian with Python 3.11 and pip. The constraints were resolved and tested on that Python.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

# On a GPU, torch.compile builds its launchers with a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

# PyPI's torch runs on CPUs and on NVIDIA GPUs. PyTorch's CPU index makes a far smaller image.
ARG TORCH_INDEX_URL=""
COPY docker/constraints.txt /etc/cotea-constraints.txt
# A layer of its own, so that a change to the code does not download it again. PyTorch's index
# lacks the pinned versions of torch's other dependencies, so only these two come from it.
RUN if [ -n "$TORCH_INDEX_URL" ]; then \
        pip install -c /etc/cotea-constraints.txt --no-deps --index-url "$TORCH_INDEX_URL" torch torchvision; \
    fi && pip install -c /etc/cotea-constraints.txt torch torchvision

# Such as "heic", which the image leaves out because its library is under the GPL.
ARG EXTRAS=""
RUN --mount=type=bind,target=/src pip install -c /etc/cotea-constraints.txt "/src${EXTRAS:+[$EXTRAS]}"

# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home cotea && install -d -o cotea -g cotea /var/lib/cotea /data
USER 10001
WORKDIR /home/cotea
ENV COTEA_HOME=/var/lib/cotea COTEA_DATA_ROOT=/data HF_HOME=/var/lib/cotea/huggingface

EXPOSE 8000
CMD ["cotea", "serve", "--host", "0.0.0.0"]
