package wrapper

import (
	"fmt"
	"slices"
	"strings"
)

// commandLine is runc's: global options, a command, the command's options and a container's id.
type commandLine struct {
	global  []string
	command string
	rest    []string
	// wrapperOptions has the wrapper's own options, which are left out of the fields above.
	wrapperOptions map[string]string
}

// The wrapper's own options, which come among the global ones.
const (
	nextOption   = "prorata-next"
	socketOption = "prorata-socket"
)

// takesValue reports whether an option of runc or crun may have its value in the next argument.
func takesValue(name string) bool {
	return slices.Contains([]string{
		nextOption, socketOption,
		"root", "log", "log-format", "log-level", "criu", "rootless", "cgroup-manager",
		"bundle", "b", "console-socket", "pidfd-socket", "pid-file", "preserve-fds", "config", "f",
		"image-path", "work-path", "manage-cgroups-mode", "empty-ns", "lsm-profile", "lsm-mount-context",
		"process", "p", "cwd", "env", "e", "user", "u", "additional-gids", "g", "process-label", "apparmor", "cap", "c",
		"cgroup",
	}, name)
}

// option reads the option that starts args, and returns how many arguments it has, or zero if there is none.
func option(args []string) (name, value string, length int) {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-") || args[0] == "-" {
		return "", "", 0
	}
	name, value, joined := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
	if !joined && takesValue(name) && len(args) > 1 {
		return name, args[1], 2
	}
	return name, value, 1
}

func parse(args []string) (commandLine, error) {
	line := commandLine{wrapperOptions: map[string]string{}}
	for {
		name, value, length := option(args)
		if length == 0 {
			break
		}
		switch {
		case !strings.HasPrefix(name, "prorata-"):
			line.global = append(line.global, args[:length]...)
		case (name != nextOption && name != socketOption) || value == "":
			return line, fmt.Errorf("invalid option %q; prorata-runtime's own options are --%s=RUNTIME and --%s=PATH",
				args[0], nextOption, socketOption)
		default:
			line.wrapperOptions[name] = value
		}
		args = args[length:]
	}
	if len(args) > 0 {
		line.command = args[0]
		line.rest = args[1:]
	}
	return line, nil
}

func (l commandLine) args() []string {
	if l.command == "" {
		return l.global
	}
	return slices.Concat(l.global, []string{l.command}, l.rest)
}

// operands returns the container's id and the command's options. Those may follow the id, except in
// exec, where what follows is the process's own.
func (l commandLine) operands() (id string, options map[string]string) {
	options = map[string]string{}
	for args := l.rest; len(args) > 0 && (id == "" || l.command != "exec"); {
		name, value, length := option(args)
		if length > 0 {
			options[name] = value
		} else if id == "" {
			id = args[0]
		}
		args = args[max(length, 1):]
	}
	return id, options
}

func (l commandLine) globalValue(wanted string) string {
	for args := l.global; len(args) > 0; {
		name, value, length := option(args)
		if name == wanted {
			return value
		}
		args = args[length:]
	}
	return ""
}
