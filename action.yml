name: fms-perf
description: Compare two fine-tuning images on your cluster, keep the report, and comment on the pull request.
inputs:
  baseline:
    description: The image, or tag, to compare with.
    required: true
  candidate:
    description: The new image, or tag.
    required: true
  flags:
    description: Flags of `fms-perf compare-images`, quoted as for a shell.
    default: ""
  name:
    description: Names the comment and the artifact. Give each gate of a pull request its own.
    default: gate
  pull-request:
    description: The address of the pull request to comment on. Empty means no comment.
    default: ${{ github.event.pull_request.html_url }}
  token:
    description: A token that may write to pull requests.
    default: ${{ github.token }}
outputs:
  verdict:
    description: unchanged, improvement, regression, inconclusive or failed.
    value: ${{ steps.summary.outputs.verdict }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with: {python-version: "3.15", update-environment: false}
    # That Python is built for the path that it has on GitHub's own runners. Elsewhere it must be told of its library.
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/fms-perf"
        "$RUNNER_TEMP/fms-perf/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - id: gate
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        BASELINE: ${{ inputs.baseline }}
        CANDIDATE: ${{ inputs.candidate }}
        FLAGS: ${{ inputs.flags }}
        NAME: ${{ inputs.name }}
        PULL_REQUEST: ${{ inputs.pull-request }}
        COMMIT: ${{ github.event.pull_request.head.sha || github.sha }}
        GITHUB_TOKEN: ${{ inputs.token }}
      # With exec, a cancelled workflow reaches fms-perf, which removes its jobs. The tool cache outlives a checkout,
      # so on a self-hosted runner the gate keeps its history there.
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        exec "$RUNNER_TEMP/fms-perf/bin/fms-perf" gate "$BASELINE" "$CANDIDATE" --flags "$FLAGS" --name "$NAME" \
          --pull-request "$PULL_REQUEST" --commit "$COMMIT" \
          --link "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID" \
          --results "${FMS_PERF_RESULTS:-$RUNNER_TOOL_CACHE/fms-perf-results/$GITHUB_REPOSITORY}" \
          --report "$RUNNER_TEMP/fms-perf-$NAME" --verdict-file "$RUNNER_TEMP/fms-perf-$NAME/verdict"
    - id: summary
      if: ${{ always() && steps.gate.outcome != 'skipped' }}
      shell: bash
      env:
        NAME: ${{ inputs.name }}
      run: |
        echo "verdict=$(cat "$RUNNER_TEMP/fms-perf-$NAME/verdict")" >>"$GITHUB_OUTPUT"
        cat "$RUNNER_TEMP/fms-perf-$NAME/report.md" >>"$GITHUB_STEP_SUMMARY"
    # GitHub Enterprise Server refuses this action. The report is in the summary too, and only the verdict may fail a gate.
    - if: ${{ always() && steps.gate.outcome != 'skipped' }}
      continue-on-error: true
      uses: actions/upload-artifact@v6
      with:
        name: fms-perf-${{ inputs.name }}
        path: ${{ runner.temp }}/fms-perf-${{ inputs.name }}
        overwrite: true
