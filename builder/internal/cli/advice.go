package cli

import "github.com/hostlayer/hostlayer/internal/command"

// advice names the flags that fix the errors of the builder's packages. It is
// applied to a command's error, to its log and to its problems.
var advice = command.Advice{}
