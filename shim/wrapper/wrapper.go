// Package wrapper replaces runc under Docker and podman. It rewrites the bundles of containers that have grants, and
// then execs the next runtime, whatever the command.
package wrapper

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/ocispec"
	"github.com/prorata-gpu/prorata/shim/internal/bundle"
)

// Run takes runc's arguments. It returns only on failure, after writing the error to the engine's log file.
func Run(ctx context.Context, args []string) error {
	line, err := parse(args)
	if err == nil {
		err = run(ctx, line)
	}
	err = fmt.Errorf("prorata: %w", err)
	logError(line, err)
	return err
}

func run(ctx context.Context, line commandLine) error {
	// Print this first: the next runtime prints its version afterwards, and Docker reads the last one.
	if line.command == "" && (slices.Contains(line.global, "--version") || slices.Contains(line.global, "-v")) {
		fmt.Println("prorata-runtime version", install.Version)
	}
	id, options := line.operands()
	creates := id != "" && slices.Contains([]string{"create", "run", "restore"}, line.command)
	dir, err := filepath.Abs(cmp.Or(options["bundle"], options["b"], "."))
	if creates && err != nil {
		return err
	}
	store := storeFor(line, id)
	saved := store.load(id)
	if creates && saved.Bundle != dir {
		saved = settings{} // an earlier container had the id
	}
	resolved, err := resolveSettings(line, saved)
	if err != nil {
		return err
	}

	switch {
	case creates:
		if config := cmp.Or(options["config"], options["f"], ocispec.ConfigName); config != ocispec.ConfigName {
			return fmt.Errorf("the spec must be the bundle's %s, not %q", ocispec.ConfigName, config)
		}
		resolved.Bundle = dir
		store.save(id, resolved)
		// A new grant belongs to this process until the hook binds it to the container, so it ends if the runtime
		// fails.
		_, err = bundle.Rewrite(ctx, cmp.Or(resolved.Socket, api.DefaultSocket), id, dir)
	case id == "": // the runtime will print its help, or say what is missing
	case line.command == "exec":
		// Without a file, the runtime starts from the bundle's own process.
		if file := cmp.Or(options["process"], options["p"]); file != "" {
			err = editProcess(ctx, file, resolved.Next, slices.Concat(line.global, []string{"state", id}))
		}
	case line.command == "delete":
		store.prune()
	}
	if err != nil {
		return err
	}
	err = syscall.Exec(resolved.Next, append([]string{resolved.Next}, line.args()...), os.Environ())
	return fmt.Errorf("cannot run %s: %w", resolved.Next, err)
}

// editProcess gives an exec process its container's variables. It asks the runtime for the bundle's path.
func editProcess(ctx context.Context, file, next string, stateArgs []string) error {
	var state specs.State
	output, err := exec.CommandContext(ctx, next, stateArgs...).Output()
	if err != nil || json.Unmarshal(output, &state) != nil {
		return nil //nolint:nilerr // the exec will fail too, with the runtime's own message
	}
	if !bundle.Changed(state.Bundle) {
		return nil
	}
	var process json.RawMessage
	if err := ocispec.ReadJSON(file, &process); err != nil {
		return err
	}
	process, err = bundle.Process(state.Bundle, process)
	if err != nil {
		return err
	}
	return os.WriteFile(file, process, 0o600)
}

// logError writes to runc's --log file. containerd and Docker show the user only what they find there.
func logError(line commandLine, cause error) {
	path := line.globalValue("log")
	if path == "" {
		return
	}
	now := time.Now().Format(time.RFC3339)
	entry := fmt.Appendf(nil, "time=%q level=error msg=%q", now, cause)
	if line.globalValue("log-format") == "json" {
		entry, _ = json.Marshal(map[string]string{"level": "error", "msg": cause.Error(), "time": now})
	}
	if log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
		_, err = log.Write(append(entry, '\n'))
		_ = errors.Join(err, log.Close()) // the error is also printed to standard error
	}
}
