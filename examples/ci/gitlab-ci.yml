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
    # A fork's merge request gets no variables, and so only the checks that need no image.
    - test -n "$REGISTRY_AUTH_READ" || exec hostlayer lint --base ''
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
  # One at a time, though in no fixed order.
  resource_group: node-image
  script:
    - git config --global --add safe.directory "$PWD"
    - git fetch --quiet --depth 1 origin "$CI_COMMIT_BRANCH"
    - newer=$(git diff --name-only HEAD FETCH_HEAD -- configs hostlayer.yaml .gitlab-ci.yml)
    - test -z "$newer" || exec echo "Not published, since a later commit has other configs, and its pipeline takes the tag."
    - export REGISTRY_AUTH_FILE=$(mktemp)
    - printf %s "${REGISTRY_AUTH_WRITE:?set this variable}" >"$REGISTRY_AUTH_FILE"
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
