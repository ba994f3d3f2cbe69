package simulate

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Strategy makes a fresh scorer for each run. Only FGD looks at the jobs beforehand.
type Strategy struct {
	Name string
	New  func(jobs []Job, seed int64) scheduler.Scorer
}

// Strategies returns them all, with the default first.
func Strategies() []Strategy {
	fixed := func(scorer scheduler.Scorer) Strategy {
		return Strategy{scorer.String(), func([]Job, int64) scheduler.Scorer { return scorer }}
	}
	return []Strategy{
		{"fragmentation-aware", func([]Job, int64) scheduler.Scorer { return scheduler.NewFragmentationAware() }},
		{"fgd", func(jobs []Job, _ int64) scheduler.Scorer {
			requests := make([]scheduler.Request, len(jobs))
			for i := range jobs {
				requests[i] = jobs[i].Request()
			}
			return scheduler.NewFGD(requests)
		}},
		fixed(scheduler.BestFit{}),
		fixed(scheduler.FirstFit{}),
		{"random", func(_ []Job, seed int64) scheduler.Scorer { return scheduler.NewRandom(seed) }},
		fixed(scheduler.CompactFirst{}),
		fixed(scheduler.LowLoadFirst{}),
	}
}

// FindStrategy returns the strategy with a name, or the default for "default". Letter case, hyphens
// and underscores do not matter.
func FindStrategy(name string) (Strategy, error) {
	plain := func(name string) string {
		return strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name))
	}
	var names []string
	for _, strategy := range Strategies() {
		if plain(name) == plain(strategy.Name) || plain(name) == "default" {
			return strategy, nil
		}
		names = append(names, strategy.Name)
	}
	return Strategy{}, fmt.Errorf("unknown strategy %.40q; use one of %s", name, strings.Join(names, ", "))
}
