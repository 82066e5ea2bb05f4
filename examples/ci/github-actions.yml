# As .github/workflows/node-image.yml, this reviews and publishes the pools of hostlayer.yaml.
# hostlayer's docs/pipelines.md describes the runner image and the secrets.
name: node-image

on:
  pull_request:
    paths: [configs/**, hostlayer.yaml, .github/workflows/node-image.yml]
  push:
    branches: [main]
    paths: [configs/**, hostlayer.yaml, .github/workflows/node-image.yml]

env:
  # The pools whose images are tested.
  POOLS: worker
  REGISTRY_AUTH_FILE: /tmp/auth.json

jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    # hostlayer test needs more than a container gets by default.
    container: {image: registry.example.com/tools/hostlayer:latest, options: --privileged}
    permissions: {contents: read, pull-requests: write}
    steps:
      - uses: actions/checkout@v4
      - name: Lint and compare
        env:
          REGISTRY_AUTH: ${{ secrets.REGISTRY_AUTH_READ }}
        run: |
          (umask 077 && printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE")
          hostlayer lint --format github
          hostlayer diff --format markdown >diff.md
      - name: Comment
        uses: actions/github-script@v7
        with:
          script: |
            const body = require('fs').readFileSync('diff.md', 'utf8')
            const pull = {...context.repo, issue_number: context.issue.number}
            const comments = await github.paginate(github.rest.issues.listComments, pull)
            const former = comments.find(c => c.user.login === 'github-actions[bot]' && c.body.startsWith('<!-- hostlayer diff -->'))
            if (former) await github.rest.issues.updateComment({...context.repo, comment_id: former.id, body})
            else await github.rest.issues.createComment({...pull, body})
      - name: Test
        run: |
          for pool in $POOLS; do
            hostlayer build --quiet --pool "$pool" --to "oci:candidates:$pool"
            hostlayer test "oci:candidates:$pool"
          done

  publish:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    # hostlayer test needs more than a container gets by default.
    container: {image: registry.example.com/tools/hostlayer:latest, options: --privileged}
    permissions: {contents: read}
    # It holds the secrets that push and sign. Limit it to the branch main.
    environment: publish
    # One at a time, so that an older commit cannot take the tag from a newer one.
    concurrency: node-image
    steps:
      - uses: actions/checkout@v4
      - name: Boot, sign and push
        env:
          REGISTRY_AUTH: ${{ secrets.REGISTRY_AUTH_WRITE }}
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          (umask 077 && printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE")
          set -- --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA"
          for pool in $POOLS; do
            hostlayer build "$@" --quiet --pool "$pool" --to "oci:candidates:$pool"
            hostlayer test --boot "oci:candidates:$pool"
          done
          hostlayer build "$@" --sign-key env://SIGNING_KEY >image.txt
          cat image.txt >>"$GITHUB_STEP_SUMMARY"
