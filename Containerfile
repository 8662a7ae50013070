# The operator and the nightly job. Trials run in the images under test, not in this one.
FROM docker.io/library/python:3.15

COPY . /tmp/src
RUN pip install --no-cache-dir --constraint /tmp/src/constraints.txt "/tmp/src[operator]" && rm -rf /tmp/src

USER 1001
ENTRYPOINT ["fms-perf"]
CMD ["--help"]
