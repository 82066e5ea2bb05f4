# Copy to .github/workflows/node-image.yml. docs/pipelines.md describes the variables and secrets.
name: node-image

on:
  pull_request:
    paths: [configs/**, .github/workflows/node-image.yml]
  push:
    branches: [main]
    paths: [configs/**, .github/workflows/node-image.yml]

env:
  BASE: registry.example.com/os/base:13
  IMAGE: registry.example.com/os/worker:latest
  CACHE_REPO: registry.example.com/os/cache
  REGISTRY_AUTH_FILE: /tmp/auth.json

jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    container: registry.example.com/tools/hostlayer:latest
    permissions: {contents: read, pull-requests: write}
    steps:
      - uses: actions/checkout@v4
      - name: Lint and compare
        env:
          REGISTRY_AUTH: ${{ secrets.REGISTRY_AUTH_READ }}
        run: |
          (umask 077 && printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE")
          hostlayer lint --format github --base "$BASE" --cache-repo "$CACHE_REPO" configs/
          hostlayer diff --format markdown --base "$BASE" --cache-repo "$CACHE_REPO" "$IMAGE" configs/ >diff.md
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

  publish:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    container: registry.example.com/tools/hostlayer:latest
    permissions: {contents: read}
    # It holds the secrets that push and sign. Limit it to the branch main.
    environment: publish
    # One at a time, so that an older commit cannot take the tag from a newer one.
    concurrency: node-image
    steps:
      - uses: actions/checkout@v4
      - name: Build, sign and push
        env:
          REGISTRY_AUTH: ${{ secrets.REGISTRY_AUTH_WRITE }}
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          (umask 077 && printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE")
          hostlayer build --base "$BASE" --to "$IMAGE" --cache-repo "$CACHE_REPO" --sign-key env://SIGNING_KEY \
            --base-name "$BASE" --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA" configs/ >image.txt
          cat image.txt >>"$GITHUB_STEP_SUMMARY"
