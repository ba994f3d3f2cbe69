// Command gpu-check tries prorata on this host's NVIDIA driver. It prints a table of what passed, and
// writes each group's measurements as JSON. It starts a private hypervisor, and changes no setting of the GPU.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

const (
	defaultSpan = 3 * time.Second
	// defaultBudget and stopTimeout together keep a group under 8 minutes.
	defaultBudget = 7 * time.Minute
)

const usage = `Usage: gpu-check [flags]

gpu-check tests prorata on this host's NVIDIA GPU: memory and compute limits, frameworks, Nomad jobs and containers.
It prints a table of results and writes the measurements as JSON. It starts a private hypervisor, and changes no
setting of the GPU.

It exits with 1 if a check fails or a group named in -group checks nothing, and with 2 if a flag cannot be read.

Flags:
`

// usageError is an unknown flag, or a value that cannot be read.
type usageError struct{ error }

// options are the command line's settings.
type options struct {
	python, nomad, runc string
	// workload is a shell command that keeps the GPU busy.
	workload string
	outDir   string
	// span is how long each rate is measured for, and budget is how long a group may run.
	span, budget time.Duration
	// hostMemory is the most RAM that one experiment may use.
	hostMemory uint64
	list       bool
	// groupsNamed says that -group chose the groups, each of which must then check something.
	groupsNamed bool
}

func allGroups() []group {
	return []group{
		{name: "basic", checks: basicChecks()},
		{name: "frameworks", checks: frameworkChecks()},
		{name: "remote", checks: remoteChecks()},
		{name: "nomad", checks: nomadChecks()},
		{name: "containers", checks: containerChecks()},
		{name: "compute", checks: computeChecks()},
		{name: "matmul", checks: matmulChecks()},
		{name: "transformer", checks: transformerChecks()},
		{name: "driver", checks: driverChecks()},
		// It fills the GPU for a moment, pins much of the host's RAM, and makes a kernel fault.
		{name: "swap", checks: swapChecks(), onRequest: true},
		// It pins several GiB of the host's RAM.
		{name: "swapping", checks: swappingChecks(), onRequest: true},
	}
}

func main() {
	// Tasks and containers run as nobody, and must pass through the directories that Nomad and runc make.
	syscall.Umask(0o022)
	opts, groups, err := parseFlags(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if _, isUsage := errors.AsType[usageError](err); isUsage {
		fmt.Fprintf(os.Stderr, "gpu-check: %v\nSee gpu-check -help.\n", err)
		os.Exit(2)
	}
	if err == nil && opts.list {
		err = listChecks(groups)
	} else if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		err = run(ctx, opts, groups)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (options, []group, error) {
	var opts options
	var chosen selection
	opts.span = defaultSpan
	flags := flag.NewFlagSet("gpu-check", flag.ContinueOnError)
	flags.SetOutput(io.Discard) // the usage text would bury the error
	flags.StringVar(&opts.python, "python", "python3", "the Python `binary` that has the frameworks")
	flags.Func("nomad", "the Nomad `binary`, for the nomad group", executableFlag(&opts.nomad))
	flags.Func("runc", "the runc `binary`, for the containers group", executableFlag(&opts.runc))
	flags.StringVar(&opts.workload, "workload", "", "try a compute limit on this shell `command`")
	flags.StringVar(&opts.outDir, "out", "",
		"write GROUP.json files to this `directory` (default: a new temporary one)")
	flags.Func("span", "the `duration` of each rate's measurement (default "+defaultSpan.String()+")",
		durationFlag(&opts.span))
	flags.Func("budget", "the `duration` after which a group is stopped (default 7m, more with a longer -span)",
		durationFlag(&opts.budget))
	flags.BoolVar(&opts.list, "list", false, "list the checks, and run none")
	flags.Func("host-memory", "the most RAM for a swap experiment, as a `size` (default: half of what is available)",
		func(text string) (err error) {
			opts.hostMemory, err = bytesize.Parse(text)
			if err == nil && opts.hostMemory < minHostMemory {
				err = fmt.Errorf("give at least %s", bytesize.Format(minHostMemory))
			}
			return err
		})
	flags.Func("group", "run these `groups`, comma-separated: "+strings.Join(groupNames(), ", ")+
		" (default: all but swap and swapping)", chosen.addGroups)
	flags.Func("only", "run only the checks whose names match `regexp`", patternFlag(&chosen.only))
	flags.Func("skip", "leave out the checks whose names match `regexp`", patternFlag(&chosen.skip))
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(os.Stderr, usage)
		flags.SetOutput(os.Stderr)
		flags.PrintDefaults()
		return opts, nil, err
	}
	if err != nil {
		return opts, nil, usageError{err}
	}
	opts.groupsNamed = len(chosen.groups) > 0
	if err := checkPython(flags, opts); err != nil {
		return opts, nil, err
	}

	groups := chosen.apply(allGroups())
	switch {
	case flags.NArg() > 0:
		return opts, nil, fmt.Errorf("unexpected argument %q; choose groups with -group", flags.Arg(0))
	case len(groups) == 0:
		return opts, nil, errors.New("that leaves nothing to check; see -group, -only and -skip")
	case opts.span <= 0 || opts.span > time.Hour || opts.budget < 0:
		return opts, nil, errors.New("-span must be positive and at most 1h, and -budget must be positive")
	}
	for _, name := range chosen.groups {
		if !slices.ContainsFunc(groups, func(g group) bool { return g.name == name }) {
			return opts, nil, fmt.Errorf("that leaves nothing to check in group %s; see -only and -skip", name)
		}
	}
	if opts.budget == 0 {
		opts.budget = opts.scaleTimeout(defaultBudget)
	}
	return opts, groups, nil
}

// checkPython refuses a -python that cannot be run. With no -group it only warns, since scripts rely on such a run
// skipping the frameworks.
func checkPython(flags *flag.FlagSet, opts options) error {
	given := false
	flags.Visit(func(f *flag.Flag) { given = given || f.Name == "python" })
	_, err := exec.LookPath(opts.python)
	switch {
	case !given || err == nil:
		return nil
	case opts.groupsNamed:
		return usageError{fmt.Errorf("invalid value %q for flag -python: %w", opts.python, err)}
	}
	fmt.Fprintf(os.Stderr, "gpu-check: warning: -python: %v; no framework will be checked\n", err)
	return nil
}

// scaleTimeout lengthens a timeout that was chosen for the default span, in proportion to a longer span.
func (o options) scaleTimeout(limit time.Duration) time.Duration {
	return time.Duration(float64(limit) * max(1, float64(o.span)/float64(defaultSpan)))
}

func executableFlag(path *string) func(string) error {
	return func(text string) error {
		found, err := exec.LookPath(text)
		if err != nil {
			return err
		}
		*path, err = filepath.Abs(found)
		return err
	}
}

func durationFlag(duration *time.Duration) func(string) error {
	return func(text string) error {
		parsed, err := time.ParseDuration(text)
		if err != nil {
			return errors.New("give a duration with a unit, such as 3s or 7m")
		}
		*duration = parsed
		return nil
	}
}

func patternFlag(patterns *[]*regexp.Regexp) func(string) error {
	return func(text string) error {
		pattern, err := regexp.Compile(text)
		*patterns = append(*patterns, pattern)
		return err
	}
}

func groupNames() (names []string) {
	for _, g := range allGroups() {
		names = append(names, g.name)
	}
	return names
}

// selection is the checks that the command line asks for.
type selection struct {
	groups     []string
	only, skip []*regexp.Regexp
}

func (s *selection) addGroups(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		if !slices.Contains(groupNames(), name) {
			return fmt.Errorf("there is no group %q; the groups are %s", name, strings.Join(groupNames(), ", "))
		}
		s.groups = append(s.groups, name)
	}
	return nil
}

func (s *selection) excludes(c check) bool {
	matches := func(pattern *regexp.Regexp) bool { return pattern.MatchString(c.name) }
	misses := func(pattern *regexp.Regexp) bool { return !matches(pattern) }
	return slices.ContainsFunc(s.only, misses) || slices.ContainsFunc(s.skip, matches)
}

func (s *selection) apply(all []group) (chosen []group) {
	for _, g := range all {
		g.checks = slices.DeleteFunc(g.checks, s.excludes)
		wanted := slices.Contains(s.groups, g.name) || (len(s.groups) == 0 && !g.onRequest)
		if wanted && len(g.checks) > 0 {
			chosen = append(chosen, g)
		}
	}
	return chosen
}
