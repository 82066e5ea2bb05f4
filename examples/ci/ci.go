// Package ci holds the example pipelines, of which `hostlayer init` copies one.
package ci

import "embed"

// Files has each pipeline under its file's name.
//
//go:embed github-actions.yml gitlab-ci.yml tekton-task.yaml
var Files embed.FS
