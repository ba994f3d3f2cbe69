package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

type simulateFlags struct {
	nodes, jobs, placements, plot  string
	strategies                     []string
	inOrder, churn, timing, asJSON bool
	load, seeds                    int
	seed                           int64
}

const simulateHelp = `Replay a list of jobs on a list of nodes, and compare how much of the GPU capacity each
placement strategy can allocate. Use it for capacity planning. It needs no GPU,
hypervisor or Nomad.

Columns of the two CSV files:
  --nodes  sn (the node's name), cpu_milli, memory_mib, gpu (a count), model
  --jobs   name, cpu_milli, memory_mib, num_gpu, gpu_milli (thousandths of each GPU),
           gpu_spec (acceptable models, separated by |)

By default the jobs are shuffled, resampled until they request 130% of the GPU capacity,
and never finish. See docs/tasks/capacity-planning.md.`

func simulateCommand() *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:   "simulate --nodes CSV --jobs CSV [flags]",
		Short: "Plan capacity by replaying a list of jobs on a list of nodes",
		Long:  simulateHelp,
		Example: "  prorata simulate --nodes nodes.csv --jobs jobs.csv --plot packing.svg\n" +
			"  prorata simulate --nodes nodes.csv --jobs jobs.csv --churn --strategy default,best-fit\n" +
			"  prorata simulate --nodes nodes.csv --jobs jobs.csv --in-order --placements out.csv",
		Args:                  noArgs,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.applyDefaults(cmd.Flags().Changed); err != nil {
				return err
			}
			return f.simulate(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.nodes, "nodes", "", "read the nodes from `CSV`")
	flags.StringVar(&f.jobs, "jobs", "", "read the jobs from `CSV`")
	flags.StringSliceVar(&f.strategies, "strategy", nil,
		"compare the strategies in `LIST`: fragmentation-aware (or default), fgd, best-fit, first-fit,\n"+
			"random, compact-first, low-load-first (default the first five, or the first with --placements)")
	flags.BoolVar(&f.inOrder, "in-order", false, "submit each job once, in the file's order")
	flags.BoolVar(&f.churn, "churn", false, "draw jobs at random, and finish each after a random time")
	flags.IntVar(&f.load, "load", 0, "request `PERCENT` of the GPU capacity (default 130, or 100 with --churn)")
	flags.IntVar(&f.seeds, "seeds", 0, "average `N` runs (default 10, or 1 with --in-order or --placements)")
	flags.Int64Var(&f.seed, "seed", 42, "use the random seed `N` for the first run")
	flags.StringVar(&f.placements, "placements", "", "write each job's placement in the first run to `CSV`")
	flags.StringVar(&f.plot, "plot", "", "write a chart of the comparison to `SVG`")
	flags.BoolVar(&f.timing, "timing", false, "run one simulation at a time, and show decisions per second")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	return cmd
}

// applyDefaults validates the flags, and fills in the defaults that depend on other flags.
func (f *simulateFlags) applyDefaults(given func(flag string) bool) error {
	switch {
	case f.nodes == "" || f.jobs == "":
		return errors.New("--nodes and --jobs are both required, as in: " +
			"prorata simulate --nodes nodes.csv --jobs jobs.csv")
	case f.inOrder && (f.churn || given("load")):
		return errors.New("--in-order cannot be used with --churn or --load: it submits each job exactly once")
	case f.placements != "" && len(f.strategies) > 1:
		return errors.New("--placements records only one strategy; give --strategy a single name")
	case f.timing && f.asJSON:
		return errors.New("--timing cannot be used with --json: timings appear only in the table")
	}
	if !given("load") {
		f.load = 130
		if f.churn {
			f.load = 100
		}
	}
	if !given("seeds") {
		f.seeds = 10
		if f.inOrder || f.placements != "" {
			f.seeds = 1
		}
	}
	if len(f.strategies) == 0 {
		f.strategies = []string{"default", "fgd", "best-fit", "first-fit", "random"}
		if f.placements != "" {
			f.strategies = f.strategies[:1]
		}
	}
	return errors.Join(checkOutput(f.placements, f.nodes, f.jobs, f.plot), checkOutput(f.plot, f.nodes, f.jobs))
}

// checkOutput checks, before a long run, that an output's directory exists and that it overwrites no other named file.
func checkOutput(path string, others ...string) error {
	if path == "" {
		return nil
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	output, _ := os.Stat(path)
	for _, other := range others {
		if info, _ := os.Stat(other); filepath.Clean(other) == filepath.Clean(path) || os.SameFile(output, info) {
			return fmt.Errorf("writing %s would overwrite %s; choose another name", path, other)
		}
	}
	return nil
}

func (f *simulateFlags) experiment() (e *simulate.Experiment, err error) {
	e = &simulate.Experiment{Load: f.load}
	if f.inOrder {
		e.Mode = simulate.InOrder
	} else if f.churn {
		e.Mode = simulate.Churn
	}
	warn := func(text string) { report.Warning(os.Stderr, text) }
	e.Nodes, err = simulate.ReadNodes(f.nodes, warn)
	if err != nil {
		return nil, explainFileError(err, "the node list", "--nodes")
	}
	e.Jobs, err = simulate.ReadJobs(f.jobs, warn)
	return e, explainFileError(err, "the job list", "--jobs")
}

func (f *simulateFlags) compare(ctx context.Context) (none simulate.Comparison, err error) {
	plan := simulate.Plan{Seeds: f.seeds, FirstSeed: f.seed, Parallel: runtime.GOMAXPROCS(0)}
	if f.timing {
		plan.Parallel = 1
	}
	for _, name := range f.strategies {
		strategy, err := simulate.FindStrategy(name)
		if err != nil {
			return none, err
		}
		plan.Strategies = append(plan.Strategies, strategy)
	}
	experiment, err := f.experiment()
	if err != nil {
		return none, err
	}
	if err := experiment.Check(plan); err != nil {
		return none, err
	}
	if unknown := experiment.UnknownModels(); unknown != "" {
		report.Warning(os.Stderr, unknown)
	}
	if unschedulable, err := experiment.Unschedulable(ctx); err != nil {
		return none, err
	} else if unschedulable != "" {
		report.Warning(os.Stderr, unschedulable)
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		bar := simulate.NewBar(os.Stderr)
		plan.Progress = bar.Set
		defer bar.Clear()
	}
	return experiment.Compare(ctx, plan)
}

func (f *simulateFlags) simulate(ctx context.Context) error {
	comparison, err := f.compare(ctx)
	if err != nil {
		return err
	}
	if f.asJSON {
		err = report.JSON(os.Stdout, comparison)
	} else {
		err = comparison.WriteTable(os.Stdout, f.timing)
	}
	return errors.Join(err, save(f.placements, comparison.First.WritePlacements), save(f.plot, comparison.WritePlot))
}

// save writes a file, unless its path is empty.
func save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o666)
}
