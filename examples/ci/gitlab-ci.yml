# As .gitlab-ci.yml, this reviews and publishes the pools of hostlayer.yaml, on a privileged runner.
# hostlayer's docs/pipelines.md describes the runner image and the secrets.
default:
  image: registry.example.com/tools/hostlayer:latest

variables:
  # The pools whose images are tested.
  POOLS: worker

review:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: ["configs/**/*", hostlayer.yaml, .gitlab-ci.yml]
  script:
    - export REGISTRY_AUTH_FILE=$(mktemp)
    - printf %s "$REGISTRY_AUTH_READ" >"$REGISTRY_AUTH_FILE"
    - hostlayer lint
    - hostlayer diff --format markdown >diff.md
    - |
      for pool in $POOLS; do
        hostlayer build --quiet --pool "$pool" --to "oci:candidates:$pool"
        hostlayer test "oci:candidates:$pool"
      done
  artifacts:
    when: always
    expose_as: What hosts would see
    paths: [diff.md]

publish:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      changes: ["configs/**/*", hostlayer.yaml, .gitlab-ci.yml]
  resource_group: node-image
  script:
    - export REGISTRY_AUTH_FILE=$(mktemp)
    - printf %s "$REGISTRY_AUTH_WRITE" >"$REGISTRY_AUTH_FILE"
    - export SOURCE_DATE_EPOCH=$(date -d "$CI_COMMIT_TIMESTAMP" +%s)
    - set -- --source "$CI_PROJECT_URL" --revision "$CI_COMMIT_SHA"
    - |
      for pool in $POOLS; do
        hostlayer build "$@" --quiet --pool "$pool" --to "oci:candidates:$pool"
        hostlayer test --boot "oci:candidates:$pool"
      done
    - hostlayer build "$@" --sign-key env://SIGNING_KEY >image.txt
  artifacts:
    paths: [image.txt]
