# Run after a task that clones a repository with a hostlayer.yaml into the workspace.
# hostlayer's docs/pipelines.md describes the runner image and the secrets.
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: hostlayer-publish
spec:
  description: Lints and tests the image of one pool, and for a release boots, signs and pushes it.
  params:
    - {name: pool, type: string, default: worker}
    - {name: release, type: string, default: "true", description: Give "false" for a pull request.}
    - {name: secret, type: string, default: hostlayer, description: For a pull request name one that can only pull.}
    - {name: source, type: string}
    - {name: revision, type: string}
  workspaces:
    - name: checkout
  results:
    - {name: image, description: The published image by digest.}
  stepTemplate:
    image: registry.example.com/tools/hostlayer:latest
    workingDir: $(workspaces.checkout.path)
    # Parameters reach the scripts as variables, so that the shell never reads one as code.
    env:
      - {name: POOL, value: $(params.pool)}
      - {name: RELEASE, value: $(params.release)}
      - {name: SOURCE, value: $(params.source)}
      - {name: REVISION, value: $(params.revision)}
      - {name: RESULT, value: $(results.image.path)}
      - name: REGISTRY_AUTH
        valueFrom: {secretKeyRef: {name: $(params.secret), key: REGISTRY_AUTH}}
  steps:
    - name: test
      securityContext: {privileged: true}
      script: |
        #!/bin/sh
        set -eu
        export REGISTRY_AUTH_FILE="$(mktemp)"
        printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE"
        hostlayer lint --pool "$POOL"
        hostlayer build --quiet --pool "$POOL" --source "$SOURCE" --revision "$REVISION" --to "oci:candidates:$POOL"
        if [ "$RELEASE" = true ]; then
          hostlayer test --boot "oci:candidates:$POOL"
        else
          hostlayer test "oci:candidates:$POOL"
        fi
    - name: publish
      env:
        - name: SIGNING_KEY
          valueFrom: {secretKeyRef: {name: $(params.secret), key: SIGNING_KEY, optional: true}}
        - name: COSIGN_PASSWORD
          valueFrom: {secretKeyRef: {name: $(params.secret), key: COSIGN_PASSWORD, optional: true}}
      script: |
        #!/bin/sh
        set -eu
        [ "$RELEASE" = true ] || exit 0
        export REGISTRY_AUTH_FILE="$(mktemp)"
        printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE"
        image=$(hostlayer build --pool "$POOL" --source "$SOURCE" --revision "$REVISION" --sign-key env://SIGNING_KEY)
        printf %s "$image" >"$RESULT"
