FROM python:3.11-slim AS build
COPY . /source
WORKDIR /source
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint requirements/dev.txt hatchling && hatchling build --target wheel \
    && python -m venv /opt/sonoguide \
    && /opt/sonoguide/bin/pip install --no-cache-dir --constraint requirements/service.txt dist/*.whl

FROM python:3.11-slim
COPY --from=build /opt/sonoguide /opt/sonoguide
RUN ln -s /opt/sonoguide/lib/python3.11/site-packages/sonoguide/model_repository /opt/sonoguide/model_repository
# On this address the service refuses to start without API keys.
ENV PATH=/opt/sonoguide/bin:$PATH SONOGUIDE_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8080 50051
ENTRYPOINT ["sonoguide"]
CMD ["serve"]
