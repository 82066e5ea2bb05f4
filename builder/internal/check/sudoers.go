package check

import (
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

var (
	sudoTags = list(`NOPASSWD PASSWD NOEXEC EXEC SETENV NOSETENV LOG_INPUT NOLOG_INPUT LOG_OUTPUT NOLOG_OUTPUT MAIL NOMAIL FOLLOW NOFOLLOW INTERCEPT NOINTERCEPT`)
	// sudoCommand has a command's run-as list and options, its tags, and its first word.
	sudoCommand = document.Pattern(`^\s*(?:\([^()]*\)\s*)?(?:[A-Z_]+\s*=\s*(?:"[^"]*"|\S+)\s+)*((?:[A-Za-z_]+\s*:\s*)*)[!\s]*(\S*)\s*(\S?)`)
	// sudoOpaque matches what may hold a comma or a colon of its own.
	sudoOpaque = document.Pattern(`\\.|\([^()]*\)|sha\d+:\S+|\^[^$]*\$`)
	// sudoComment has the line before a comment. A # before a digit starts an ID.
	sudoComment = document.Pattern(`^((?:"[^"]*"|\\.|#\d|[^#\\"])*)#(?:\D.*|$)`)
	// No other option is one letter away from these common ones.
	sudoOptions = list("requiretty secure_path env_keep env_reset timestamp_timeout use_pty logfile passwd_tries authenticate")
)

// checkSudoers knows the shape of a rule, not the whole grammar, which is visudo's to check.
func (c *checker) checkSudoers(f *file) {
	for n, line := range f.lines("", true) {
		if line = strings.TrimSpace(sudoComment().ReplaceAllString(line, "$1")); line == "" || line[0] == '@' {
			continue
		}
		if fault := c.sudoFault(line); fault != "" {
			c.badLine(f, n, "sudo refuses the line: %s", fault)
		}
	}
}

func (c *checker) sudoFault(line string) string {
	const shape = "write WHO HOSTS=(AS) COMMANDS, as in ops ALL=(ALL) NOPASSWD: ALL"
	first := line[:strings.IndexAny(line+" ", " \t:@>!")]
	who, commands, assigns := strings.Cut(line, "=")
	switch keywords := list("Defaults User_Alias Runas_Alias Host_Alias Cmnd_Alias Cmd_Alias"); {
	case first == "Defaults" && strings.Count(strings.ReplaceAll(line, `\"`, ""), `"`)%2 == 1:
		return "close its quote"
	case first == "Defaults":
		option := strings.TrimLeft(append(strings.Fields(who), "", "")[1], "!")
		return meant(c.nearest(strings.TrimRight(option, "+-,"), sudoOptions, 1), "")
	case slices.Contains(keywords, first) || line[0] == '#' && !assigns:
		return ""
	case !assigns || len(strings.Fields(who)) < 2:
		return c.fix(first, keywords, shape)
	}
	commands = sudoOpaque().ReplaceAllStringFunc(commands, func(opaque string) string {
		return map[byte]string{'(': "()", '^': "/regexp", '\\': "x"}[opaque[0]]
	})
	for command := range strings.SplitSeq(commands, ",") {
		parts := sudoCommand().FindStringSubmatch(command)
		word, more := parts[2], parts[3]
		tags := strings.FieldsFunc(parts[1], func(r rune) bool { return r == ':' || r == ' ' || r == '\t' })
		// A colon also starts the part for other hosts, whose = tells it from a tag.
		if strings.Contains(command, ":") && strings.Contains(command[strings.LastIndex(command, ":"):], "=") && (word == "" || word[0] != '/') {
			continue
		}
		for _, tag := range tags {
			if !slices.Contains(sudoTags, tag) {
				return "there is no tag " + shown(tag) + ": " + c.fix(tag, sudoTags, shape)
			}
		}
		isAlias := word != "" && strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == ""
		switch {
		case slices.Contains(sudoTags, word):
			return "write a colon after " + word
		case word == "" || word[0] == '(' || isAlias && more != "" && more != ":":
			return shape
		case word[0] != '/' && !isAlias && word != "sudoedit" && word != "list":
			return "give each command by its absolute path, or write ALL; a comma within a command needs a backslash"
		}
	}
	return ""
}
