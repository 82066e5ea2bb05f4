# Run after a task that clones into the workspace. docs/pipelines.md describes the secrets.
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: hostlayer-publish
spec:
  description: Lints MachineConfigs, then builds, signs and pushes their image.
  params:
    - {name: base, type: string}
    - {name: image, type: string}
    - {name: cache-repo, type: string}
    - {name: source, type: string}
    - {name: revision, type: string}
  workspaces:
    - name: checkout
  results:
    - {name: image, description: The image by digest.}
  stepTemplate:
    image: registry.example.com/tools/hostlayer:latest
    workingDir: $(workspaces.checkout.path)
    # Parameters reach the scripts as variables, so that the shell never reads one as code.
    env:
      - {name: BASE, value: $(params.base)}
      - {name: IMAGE, value: $(params.image)}
      - {name: CACHE_REPO, value: $(params.cache-repo)}
      - {name: SOURCE, value: $(params.source)}
      - {name: REVISION, value: $(params.revision)}
      - {name: RESULT, value: $(results.image.path)}
      - name: REGISTRY_AUTH
        valueFrom: {secretKeyRef: {name: hostlayer, key: REGISTRY_AUTH_WRITE}}
  steps:
    - name: lint
      script: |
        #!/bin/sh
        set -eu
        export REGISTRY_AUTH_FILE="$(mktemp)"
        printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE"
        hostlayer lint --base "$BASE" --cache-repo "$CACHE_REPO" configs/
    - name: publish
      env:
        - name: SIGNING_KEY
          valueFrom: {secretKeyRef: {name: hostlayer, key: SIGNING_KEY}}
        - name: COSIGN_PASSWORD
          valueFrom: {secretKeyRef: {name: hostlayer, key: COSIGN_PASSWORD}}
      script: |
        #!/bin/sh
        set -eu
        export REGISTRY_AUTH_FILE="$(mktemp)"
        printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE"
        image=$(hostlayer build --base "$BASE" --to "$IMAGE" --cache-repo "$CACHE_REPO" --sign-key env://SIGNING_KEY \
          --base-name "$BASE" --source "$SOURCE" --revision "$REVISION" configs/)
        printf %s "$image" >"$RESULT"
