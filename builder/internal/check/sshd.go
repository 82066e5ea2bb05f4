package check

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

const (
	sshdConfig  = "/etc/ssh/sshd_config"
	sshdDropIns = "/etc/ssh/sshd_config.d"
)

// The keywords of OpenSSH 10, with those that it still names as obsolete, and Debian's and Red Hat's.
var (
	sshdFlags = list(`AllowAgentForwarding ChallengeResponseAuthentication DebianBanner DisableForwarding ExposeAuthInfo GSSAPIAuthentication
		GSSAPICleanupCredentials GSSAPIKeyExchange GSSAPIStrictAcceptorCheck HostbasedAuthentication HostbasedUsesNameFromPacketOnly IgnoreUserKnownHosts
		KbdInteractiveAuthentication KerberosAuthentication KerberosOrLocalPasswd KerberosTicketCleanup PasswordAuthentication PermitEmptyPasswords
		PermitTTY PermitUserRC PrintLastLog PrintMotd PubkeyAuthentication StreamLocalBindUnlink StrictModes TCPKeepAlive UseDNS UsePAM X11Forwarding X11UseLocalhost`)
	sshdChoices = map[string][]string{
		"PermitRootLogin":    list("yes no prohibit-password forced-commands-only without-password"),
		"AllowTcpForwarding": list("yes no all local remote"),
		"AddressFamily":      list("any inet inet6"),
		"GatewayPorts":       list("yes no clientspecified"),
		"LogLevel":           list("quiet fatal error info verbose debug debug1 debug2 debug3 silent"),
	}
	sshdNumbers = list("Port MaxAuthTries MaxSessions ClientAliveCountMax")
	// Of these, the first value counts.
	sshdSingle = slices.Concat(sshdFlags, sshdNumbers[1:], list(`PermitRootLogin AllowTcpForwarding AddressFamily GatewayPorts LogLevel
		AuthenticationMethods AuthorizedKeysFile Banner Ciphers ClientAliveInterval KexAlgorithms LoginGraceTime MACs`))
	sshdKeywords = slices.Concat(sshdSingle, list(`AcceptEnv AllowGroups AllowStreamLocalForwarding AllowUsers AuthorizedKeysCommand
		AuthorizedKeysCommandUser AuthorizedPrincipalsCommand AuthorizedPrincipalsCommandUser AuthorizedPrincipalsFile CASignatureAlgorithms ChannelTimeout
		ChrootDirectory Compression DenyGroups DenyUsers FingerprintHash ForceCommand GSSAPIEnablek5users GSSAPIIndicators GSSAPIKexAlgorithms
		GSSAPIStoreCredentialsOnRekey HostbasedAcceptedAlgorithms HostbasedAcceptedKeyTypes HostCertificate HostKey HostKeyAgent HostKeyAlgorithms IgnoreRhosts
		Include IPQoS KerberosGetAFSToken KerberosUniqueCCache KerberosUseKuserok ListenAddress LogVerbose Match MaxStartups ModuliFile PAMServiceName
		PermitListen PermitOpen PermitTunnel PermitUserEnvironment PerSourceMaxStartups PerSourceNetBlockSize PerSourcePenalties PerSourcePenaltyExemptList
		PidFile Port PubkeyAcceptedAlgorithms PubkeyAcceptedKeyTypes PubkeyAuthOptions RDomain RefuseConnection RekeyLimit RequiredRSASize RevokedKeys RSAMinSize
		SecurityKeyProvider SetEnv SshdAuthPath SshdSessionPath StreamLocalBindMask Subsystem SyslogFacility TrustedUserCAKeys UnusedConnectionTimeout
		VersionAddendum X11DisplayOffset X11MaxDisplays XAuthLocation
		AFSTokenPassing AuthorizedKeysFile2 CheckMail DSAAuthentication GSSAPICleanupCreds GSSAPIUseSessionCredCache GSSUseSessionCCache HostDSAKey KeepAlive
		KerberosTGTPassing KeyRegenerationInterval PAMAuthenticationViaKbdInt PermitBlacklistedKeys Protocol ReverseMappingCheck RhostsAuthentication
		RhostsRSAAuthentication RSAAuthentication ServerKeyBits ShowPatchLevel SKeyAuthentication UseLogin UsePrivilegeSeparation VerifyReverseMapping`))
)

// sshdSetting returns the keyword in its usual spelling, if it is known.
func sshdSetting(line string) (keyword string, args []string, known bool) {
	end := strings.IndexAny(line+" ", " \t=")
	keyword = strings.Trim(line[:end], `"`)
	for arg := range strings.FieldsSeq(strings.TrimLeft(line[end:], " \t=")) {
		if arg[0] == '#' {
			break
		}
		args = append(args, strings.Trim(arg, `"'`))
	}
	if i := slices.IndexFunc(sshdKeywords, func(known string) bool { return strings.EqualFold(known, keyword) }); i >= 0 {
		return sshdKeywords[i], args, true
	}
	return keyword, args, false
}

func (c *checker) checkSSHD(f *file) {
	earlier, included := c.sshdBefore(f)
	if !included {
		c.report(problem.FileUnread, f, 0, "the image's %s has no Include for it: add Include %s/*.conf at the top of that file", sshdConfig, sshdDropIns)
	}
	for n, line := range f.lines("#", false) {
		keyword, args, known := sshdSetting(line)
		if fault := c.sshdFault(keyword, args, known); fault != "" {
			c.badLine(f, n, "sshd does not start, since %s", fault)
			continue
		}
		if keyword == "Match" {
			earlier = nil
		}
		if first, ok := earlier[keyword]; ok && !strings.EqualFold(first.value, strings.Join(args, " ")) {
			c.report(problem.SSHDOverridden, f, n, "sshd keeps the first %s that it reads, which is in %s: put yours in a file that it reads before that one, such as %s/00-local.conf",
				keyword, first.file, sshdDropIns)
		}
	}
}

func (c *checker) sshdFault(keyword string, args []string, known bool) string {
	if !known {
		near := c.nearest(keyword, sshdKeywords, 1)
		// A newer sshd has the word among its strings.
		if near == "" && (c.Base == nil || c.programHolds("/usr/sbin/sshd", strings.ToLower(keyword)+"\x00") && len(keyword) > 12) {
			return ""
		}
		return "it has no keyword " + shown(keyword) + ": " + c.fix(keyword, sshdKeywords, "see sshd_config(5)")
	}
	choices := sshdChoices[keyword]
	if slices.Contains(sshdFlags, keyword) {
		choices = list("yes no")
	}
	switch {
	case len(args) == 0:
		return keyword + " has no value: give it one"
	case choices != nil && (len(args) > 1 || !slices.Contains(choices, strings.ToLower(args[0]))):
		return keyword + " cannot have this value: " + c.fix(args[0], choices, "write one of "+strings.Join(choices, ", "))
	case slices.Contains(list("Ciphers MACs KexAlgorithms HostKeyAlgorithms PubkeyAcceptedAlgorithms"), keyword) && len(args) > 1:
		return keyword + " takes one list: write it with commas and no spaces"
	case keyword == "Match":
		criteria := list("User Group Host Address LocalAddress LocalPort")
		if near := c.nearest(args[0], criteria, 1); near != "" && !strings.EqualFold(near, args[0]) {
			return "Match has no " + shown(args[0]) + ": " + meant(near, "")
		}
	case slices.Contains(sshdNumbers, keyword):
		// A port may be a service's name.
		if number, err := strconv.ParseUint(args[0], 10, 31); len(args) > 1 || keyword == "Port" && (number > 65535 || args[0] == "0") || err != nil && (keyword != "Port" || !isLetter(rune((args[0] + "0")[0]))) {
			return keyword + " cannot have this value: write one number"
		}
	}
	return ""
}

type sshdValue struct{ file, value string }

// sshdBefore returns the values that the base's files give before sshd comes to f, and whether it does.
func (c *checker) sshdBefore(f *file) (first map[string]sshdValue, reached bool) {
	if !c.has(sshdConfig) {
		return nil, true
	}
	first = map[string]sshdValue{}
	// own marks what a config has set first: among configs, that is how one overrides another.
	own := map[string]bool{}
	var visit func(name string, depth int)
	visit = func(name string, depth int) {
		declared := c.declaredAt(name)
		if declared == f && (name != sshdConfig || f.Kept == 0) {
			reached = true
			return
		}
		text := c.read(name)
		if declared == f {
			text = text[:f.Kept]
		}
		inMatch := false
		for _, line := range (&file{text: string(text)}).lines("#", false) {
			keyword, args, _ := sshdSetting(line)
			_, set := first[keyword]
			switch {
			case reached:
				return
			case keyword == "Match":
				inMatch = true
			case keyword == "Include" && depth == 0:
				for _, pattern := range args {
					for _, name := range c.glob(pattern) {
						visit(name, depth+1)
					}
				}
			case inMatch || set || own[keyword] || !slices.Contains(sshdSingle, keyword):
			case declared != nil && declared != f:
				own[keyword] = true
			default:
				first[keyword] = sshdValue{name, strings.Join(args, " ")}
			}
		}
	}
	visit(sshdConfig, 0)
	if !reached && f.Path != sshdConfig {
		// A unit may start an sshd of its own with it.
		return nil, c.isMentioned(f.Path) || c.UnderMCO
	}
	return first, true
}

// glob expands a pattern of Include, in the directory of drop-ins only: the base's index has no other file's bytes.
func (c *checker) glob(pattern string) (names []string) {
	if !path.IsAbs(pattern) {
		pattern = "/etc/ssh/" + pattern
	}
	for _, name := range c.list(sshdDropIns) {
		if matches, _ := path.Match(pattern, sshdDropIns+"/"+name); matches {
			names = append(names, sshdDropIns+"/"+name)
		}
	}
	return names
}
