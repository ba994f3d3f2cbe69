package worker

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// Host lists the optional libraries that a session process can load.
type Host struct {
	// HasLibcrypto says that [Options.SessionTLS] may be set.
	HasLibcrypto bool
	// Versions has the versions of "cuBLAS", "cuBLASLt" and "cuDNN" that were found, one for each major version.
	Versions map[string][]string
}

// Probe runs the options' session binary in their environment, and returns what it finds.
func Probe(ctx context.Context, options Options) (Host, error) {
	cmd := exec.CommandContext(ctx, options.Session, "--probe")
	cmd.Env, cmd.Stderr = options.Env, options.Stderr
	output, err := cmd.Output()
	if err != nil {
		return Host{}, fmt.Errorf("cannot look for cuBLAS and cuDNN with %s: %w", options.Session, err)
	}
	host := Host{Versions: map[string][]string{}}
	for line := range strings.Lines(string(output)) {
		if name, version, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			host.Versions[name] = append(host.Versions[name], version)
		} else if name == "libcrypto" {
			host.HasLibcrypto = true
		}
	}
	return host, nil
}
