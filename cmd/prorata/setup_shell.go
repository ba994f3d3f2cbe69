package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
	"github.com/prorata-gpu/prorata/internal/cli/setup"
)

const maxTokenBytes = 64 << 10

var secretID = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// readToken reads the token of --token-from. No error shows the text, which may be a secret.
func readToken(path string) (string, error) {
	var text []byte
	var err error
	switch {
	case secretID.MatchString(path):
		return "", errors.New("--token-from takes a file name, or - for standard input, and not the token itself")
	case path != "-":
		text, err = textfile.Read(path, maxTokenBytes)
	case term.IsTerminal(int(os.Stdin.Fd())):
		fmt.Print("The token's Secret ID (it is not shown): ")
		text, err = term.ReadPassword(int(os.Stdin.Fd()))
		fmt.Println()
	default:
		text, err = io.ReadAll(textfile.NewReader(io.LimitReader(os.Stdin, maxTokenBytes)))
	}
	if err != nil {
		return "", fmt.Errorf("--token-from: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("--token-from %s: it is empty; check that \"nomad acl token create\" succeeded", path)
	} else if !secretID.MatchString(token) {
		return "", fmt.Errorf("--token-from %s: it must hold only the token's Secret ID, which is a UUID. "+
			"In the output of \"nomad acl token create\", use the value of Secret ID (SecretID in JSON), "+
			"and not the Accessor ID; -t '{{.SecretID}}' prints just that", path)
	}
	return token, nil
}

// explainSetupFlagError points from the token flags of other commands to --token-from, without showing their value.
func explainSetupFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
		if name == "token" || name == "token-file" {
			return fmt.Errorf("unknown flag: --%s; use --token-from FILE, or --token-from - for standard input", name)
		}
	}
	return explainFlagError(cmd, err)
}

// confirm asks whether to make the changes, and returns an error unless the answer is yes.
func confirm() error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New("nothing was changed, because there is no terminal to ask on; add --yes to make the changes")
	}
	fmt.Print("Make these changes? [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of the input is a no
	switch strings.ToLower(strings.TrimSpace(answer)) {
	case "y", "yes":
		return nil
	}
	return errors.New("nothing was changed, because the answer was not yes")
}

// repeatCommand returns this run's command line for a shell, without --token-from and --dry-run.
func repeatCommand(cmd *cobra.Command) string {
	var words []string
	if os.Getenv("SUDO_USER") != "" {
		words = append(words, "sudo")
	}
	if socket := os.Getenv("PRORATA_SOCKET"); socket != "" {
		words = append(words, "PRORATA_SOCKET="+setup.Quote(socket))
	}
	words = append(words, setup.Quote(os.Args[0]), "setup", "nomad")
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			switch {
			case flag.Name == "token-from" || flag.Name == "dry-run":
			case flag.Value.Type() != "bool":
				words = append(words, "--"+flag.Name, setup.Quote(value))
			case value == "true":
				words = append(words, "--"+flag.Name)
			}
		}
	})
	return strings.Join(words, " ")
}

// clearNomadVariables keeps this shell's token and certificates from standing in for ones that the hypervisor lacks.
func clearNomadVariables() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "NOMAD_") {
			_ = os.Unsetenv(name) // it does not fail on Linux
		}
	}
}
