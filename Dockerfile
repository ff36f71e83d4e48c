# The full install, with detectron2, Java and Ray. See docs/docker.md.

# What the image runs on: any Linux with glibc 2.28 or later and a shell.
ARG BASE_IMAGE=debian:bookworm-slim
# What installs the packages: any image with micromamba on its PATH. None of it is kept.
ARG BUILD_IMAGE=mambaorg/micromamba:2


# The dependencies. They see no source, so a change to it does not install them again.
FROM ${BUILD_IMAGE} AS dependencies
USER root
WORKDIR /source
COPY environment.yml ./
# A CUDA version, such as 12.9, or nothing for the CPU. No GPU is needed to build either.
ARG CUDA=
RUN if [ -n "$CUDA" ]; then build="cuda*"; else build="cpu*"; fi \
    && CONDA_OVERRIDE_CUDA="$CUDA" micromamba create --yes --quiet --root-prefix /tmp/mamba \
        --prefix /opt/env --file environment.yml tini ${CUDA:+"cuda-version=$CUDA"} \
        "pytorch=*=$build" "torchvision=*=$build" "detectron2=*=$build" \
    && rm -rf /tmp/mamba /opt/env/include /opt/env/lib/*.a \
        /opt/env/share/gir-1.0 /opt/env/share/icons /opt/env/share/man
COPY setup.cfg ./
RUN /opt/env/bin/python -c "from configparser import ConfigParser; c = ConfigParser(); \
c.read('setup.cfg'); extras = c['options.extras_require']; \
print(c['options']['install_requires'], extras['hdf5'], extras['parquet'], extras['ray'])" >requirements.txt \
    && /opt/env/bin/python -m pip install --quiet --no-cache-dir --root-user-action ignore \
        --no-warn-conflicts --requirement requirements.txt


# The project alone, installed by a bare Python that stands where the real one will.
FROM ${BUILD_IMAGE} AS project
USER root
WORKDIR /source
COPY environment.yml ./
RUN micromamba create --yes --quiet --root-prefix /tmp/mamba --prefix /opt/env \
        --override-channels --channel conda-forge "$(grep -o 'python=[0-9.]*' environment.yml)" pip \
    && rm -rf /tmp/mamba
COPY . ./
RUN /opt/env/bin/python -m pip install --quiet --no-cache-dir --root-user-action ignore \
    --no-deps --no-warn-script-location --root /project .


FROM ${BASE_IMAGE}
USER root
# Any user may write to these two, and so to a new named volume that is mounted on one.
RUN mkdir -p /images /model /weights /cache /out && chmod 777 /cache /out
# USER is for libraries that look a name up, which an arbitrary uid does not have.
# The hub's client for large files reads only the certificates that SSL_CERT_FILE or the system has,
# and a slim base has none.
ENV PATH=/opt/env/bin:$PATH \
    LANG=C.UTF-8 \
    USER=caption \
    SSL_CERT_FILE=/opt/env/ssl/cacert.pem \
    HF_HOME=/cache/huggingface \
    MULTIVIEW_CAPTION_CACHE=/cache/multiview-caption \
    MULTIVIEW_CAPTION_WEIGHTS=/weights
WORKDIR /out
USER 1000:1000
# tini reaps the workers of a killed parent. -P keeps files in /out from being imported.
ENTRYPOINT ["tini", "--", "python", "-P", "-m", "pipelines.commands.container"]
CMD []
COPY --from=dependencies /opt/env /opt/env
COPY --from=project /project/opt/env /opt/env
