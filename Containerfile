# The operator and the nightly job. Trials run in the images under test, not in this one.
FROM registry.access.redhat.com/ubi9/python-311

COPY --chown=1001:0 . /tmp/src
RUN pip install --no-cache-dir --constraint /tmp/src/constraints.txt "/tmp/src[operator]" && rm -rf /tmp/src

USER 1001
ENTRYPOINT ["fms-perf"]
CMD ["--help"]
