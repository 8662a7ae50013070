# Compares two images in the TaskRun's namespace, under its service account. See docs/gates.md.
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: fms-perf
spec:
  description: Compare two fine-tuning images, keep the report, and comment on the pull request.
  params:
    - {name: baseline, type: string, description: "The image, or tag, to compare with."}
    - {name: candidate, type: string, description: "The new image, or tag."}
    - {name: flags, type: string, default: "", description: "Flags of `fms-perf compare-images`, quoted as for a shell."}
    - {name: name, type: string, default: gate, description: Names the comment and the report's folder.}
    - {name: pull-request, type: string, default: "", description: Its address on GitHub. Empty means no comment.}
    - {name: commit, type: string, default: "", description: The commit that the comment names.}
    - {name: link, type: string, default: "", description: Where the comment's readers find this run.}
    - {name: token-secret, type: string, default: github, description: A Secret with a token that may write to pull requests.}
    - {name: token-key, type: string, default: token, description: The token's key in that Secret.}
    - {name: image, type: string, description: The image that the Containerfile builds.}
  workspaces:
    - {name: report, description: "Gets the report in the folder NAME, and the stored runs in `runs`."}
  results:
    - {name: verdict, description: "unchanged, improvement, regression, inconclusive or failed."}
  steps:
    - name: gate
      image: $(params.image)
      command: [fms-perf, gate]
      args:
        - $(params.baseline)
        - $(params.candidate)
        - --flags
        - $(params.flags)
        - --name
        - $(params.name)
        - --pull-request
        - $(params.pull-request)
        - --commit
        - $(params.commit)
        - --link
        - $(params.link)
        - --report=$(workspaces.report.path)/$(params.name)
        - --results=$(workspaces.report.path)/runs
        - --verdict-file=$(results.verdict.path)
      env:
        - {name: HOME, value: /tmp}
        - name: GITHUB_TOKEN
          valueFrom:
            secretKeyRef: {name: $(params.token-secret), key: $(params.token-key), optional: true}
      computeResources:
        requests: {cpu: 100m, memory: 384Mi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
