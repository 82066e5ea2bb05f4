# Copy to .gitlab-ci.yml. docs/pipelines.md describes the variables and secrets.
default:
  image: registry.example.com/tools/hostlayer:latest

variables:
  BASE: registry.example.com/os/base:13
  IMAGE: registry.example.com/os/worker:latest
  CACHE_REPO: registry.example.com/os/cache

review:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: ["configs/**/*", .gitlab-ci.yml]
  script:
    - export REGISTRY_AUTH_FILE=$(mktemp)
    - printf %s "$REGISTRY_AUTH_READ" >"$REGISTRY_AUTH_FILE"
    - hostlayer lint --base "$BASE" --cache-repo "$CACHE_REPO" configs/
    - hostlayer diff --format markdown --base "$BASE" --cache-repo "$CACHE_REPO" "$IMAGE" configs/ >diff.md
  artifacts:
    expose_as: What hosts would see
    paths: [diff.md]

publish:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      changes: ["configs/**/*", .gitlab-ci.yml]
  resource_group: node-image
  script:
    - export REGISTRY_AUTH_FILE=$(mktemp)
    - printf %s "$REGISTRY_AUTH_WRITE" >"$REGISTRY_AUTH_FILE"
    - export SOURCE_DATE_EPOCH=$(date -d "$CI_COMMIT_TIMESTAMP" +%s)
    - >-
      hostlayer build --base "$BASE" --to "$IMAGE" --cache-repo "$CACHE_REPO" --sign-key env://SIGNING_KEY
      --base-name "$BASE" --source "$CI_PROJECT_URL" --revision "$CI_COMMIT_SHA" configs/ >image.txt
  artifacts:
    paths: [image.txt]
