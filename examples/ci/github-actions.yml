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
          # A fork's pull request gets no secrets, and so only the checks that need no image.
          [ -n "$REGISTRY_AUTH" ] || exec hostlayer lint --format github --base ''
          (umask 077 && printf %s "$REGISTRY_AUTH" >"$REGISTRY_AUTH_FILE")
          hostlayer lint --format github
          hostlayer diff --format markdown >diff.md
      - name: Comment
        if: hashFiles('diff.md') != ''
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
          [ -s "$REGISTRY_AUTH_FILE" ] || exit 0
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
    # One at a time, though in no fixed order.
    concurrency: node-image
    steps:
      - uses: actions/checkout@v4
      - name: Boot, sign and push
        env:
          REGISTRY_AUTH: ${{ secrets.REGISTRY_AUTH_WRITE }}
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          git config --global --add safe.directory "$PWD"
          git fetch --quiet --depth 1 origin "$GITHUB_REF"
          newer=$(git diff --name-only HEAD FETCH_HEAD -- configs hostlayer.yaml .github/workflows/node-image.yml)
          [ -z "$newer" ] || exec echo "Not published: a later commit has other configs, and its run takes the tag."
          (umask 077 && printf %s "${REGISTRY_AUTH:?set the secret REGISTRY_AUTH_WRITE}" >"$REGISTRY_AUTH_FILE")
          set -- --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA"
          for pool in $POOLS; do
            hostlayer build "$@" --quiet --pool "$pool" --to "oci:candidates:$pool"
            hostlayer test --boot "oci:candidates:$pool"
          done
          hostlayer build "$@" --sign-key env://SIGNING_KEY >image.txt
          cat image.txt >>"$GITHUB_STEP_SUMMARY"
