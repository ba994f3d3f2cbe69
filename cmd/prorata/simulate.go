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

func simulateCommand() *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:   "simulate --nodes CSV --jobs CSV [flags]",
		Short: "Compare how much of a cluster each strategy can allocate",
		Long: "Compare how much of a cluster each strategy can allocate. It needs no GPU and no hypervisor.\n\n" +
			"The node list has the columns sn, cpu_milli, memory_mib, gpu and model. The job list has name,\n" +
			"cpu_milli, memory_mib, num_gpu, gpu_milli (thousandths of each GPU) and gpu_spec (models, with |\n" +
			"between). By default the jobs are shuffled, brought to 130% of the capacity, and never end.",
		Example: "  prorata simulate --nodes nodes.csv --jobs jobs.csv --plot packing.svg\n" +
			"  prorata simulate --nodes nodes.csv --jobs jobs.csv --churn --strategy default,best-fit\n" +
			"  prorata simulate --nodes nodes.csv --jobs jobs.csv --in-order --placements out.csv",
		Args:                  cobra.NoArgs,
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
		"run the strategies in `LIST`: fragmentation-aware (or default), fgd, best-fit, first-fit,\n"+
			"random, compact-first, low-load-first (default the first five, or with --placements the first)")
	flags.BoolVar(&f.inOrder, "in-order", false, "offer the rows once as they stand, with no shuffle and none added")
	flags.BoolVar(&f.churn, "churn", false, "draw jobs from the list, and end each after a random time")
	flags.IntVar(&f.load, "load", 0, "ask for `PERCENT` of the GPU capacity (default 130, or with --churn 100)")
	flags.IntVar(&f.seeds, "seeds", 0, "take the mean of `N` runs (default 10, or with --in-order or --placements 1)")
	flags.Int64Var(&f.seed, "seed", 42, "give the first run the seed `N`")
	flags.StringVar(&f.placements, "placements", "", "write where each job of the first run went to `CSV`")
	flags.StringVar(&f.plot, "plot", "", "draw the comparison in `SVG`")
	flags.BoolVar(&f.timing, "timing", false, "make one run at a time, and add decisions a second to the table")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	return cmd
}

// applyDefaults validates the flags, and fills in the defaults that depend on other flags.
func (f *simulateFlags) applyDefaults(given func(flag string) bool) error {
	switch {
	case f.nodes == "" || f.jobs == "":
		return errors.New("give both lists, as in: prorata simulate --nodes nodes.csv --jobs jobs.csv")
	case f.inOrder && (f.churn || given("load")):
		return errors.New("--in-order offers the rows as they stand, so it goes with neither --churn nor --load")
	case f.placements != "" && len(f.strategies) > 1:
		return errors.New("--placements records one strategy; give --strategy just one")
	case f.timing && f.asJSON:
		return errors.New("--timing adds to the table, so it does not go with --json")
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
	if err == nil {
		e.Jobs, err = simulate.ReadJobs(f.jobs, warn)
	}
	return e, err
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
