package setup

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// marker is the first line of each file that setup writes. It rewrites no file that lacks it.
const marker = "# Written by \"prorata setup nomad\".\n"

// accessKey is a key of the nomad section, and the flag that sets it, if there is one.
type accessKey struct {
	name, flag string
	value      *string
}

func keysOf(access *nomadclient.Access) []accessKey {
	return []accessKey{
		{"address", "--address", &access.Address},
		{"tokenFile", "", &access.TokenFile},
		{"caCert", "--ca-cert", &access.CACert},
		{"clientCert", "--client-cert", &access.ClientCert},
		{"clientKey", "--client-key", &access.ClientKey},
		{"tlsServerName", "--tls-server-name", &access.TLSServerName},
	}
}

// flagComment ends the line of a value that a flag has set, so that a later run without the flag keeps the value.
func (k accessKey) flagComment() string { return " # from " + k.flag }

// accessText returns the text of the access file.
func accessText(access, fromFlags nomadclient.Access) string {
	var text strings.Builder
	text.WriteString(marker)
	text.WriteString("# It may rewrite this file. To override a key, set it in the config file's nomad section.\n")
	text.WriteString("nomad:\n")
	flags := keysOf(&fromFlags)
	for i, key := range keysOf(&access) {
		if *key.value == "" {
			continue
		}
		comment := ""
		if *flags[i].value != "" {
			comment = key.flagComment()
		}
		fmt.Fprintf(&text, "  %s: %q%s\n", key.name, *key.value, comment) // YAML reads Go's escapes
	}
	return text.String()
}

// earlierFlags returns the values of the access file that flags have set.
func earlierFlags(text string, saved nomadclient.Access) (access nomadclient.Access) {
	lines := strings.Split(text, "\n")
	savedKeys := keysOf(&saved)
	for i, key := range keysOf(&access) {
		if slices.ContainsFunc(lines, func(line string) bool { return strings.HasSuffix(line, key.flagComment()) }) {
			*key.value = *savedKeys[i].value
		}
	}
	return access
}
