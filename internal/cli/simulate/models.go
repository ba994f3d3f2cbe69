package simulate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

// maxSpecBytes bounds the different gpu_spec cells of a job list together.
const maxSpecBytes = 1 << 20

// modelName undoes the no-break and zero-width spaces that come with a name pasted from a web page.
func modelName(cell string) string {
	return strings.Join(strings.Fields(strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, cell)), " ")
}

// specs caches the parsed models of each gpu_spec cell. Jobs with equal cells share one list.
type specs struct {
	models map[string][]string
	bytes  int
}

func (s *specs) parse(cell string) ([]string, error) {
	if models, seen := s.models[cell]; seen {
		return models, nil
	}
	s.bytes += len(cell)
	if s.bytes > maxSpecBytes {
		return nil, fmt.Errorf("the different values of gpu_spec exceed the total limit of %d MiB", maxSpecBytes>>20)
	}
	cell = strings.Clone(cell)
	var models []string
	for name := range strings.FieldsFuncSeq(cell, func(r rune) bool { return strings.ContainsRune("|,;", r) }) {
		if model := modelName(name); model != "" && !slices.Contains(models, model) {
			models = append(models, model)
		}
		if len(models) > maxModels {
			return nil, fmt.Errorf("gpu_spec exceeds the limit of %d models", maxModels)
		}
	}
	s.models[cell] = models
	return models, nil
}

// UnknownModels describes the models that jobs ask for and no node has. It is empty if there are none.
func (e *Experiment) UnknownModels() string {
	have := map[string]bool{}
	unknown := map[string]bool{}
	for _, node := range e.Nodes {
		if len(node.GPUs) > 0 {
			have[node.GPUs[0].Model] = true
		}
	}
	for i := range e.Jobs {
		for _, model := range e.Jobs[i].Models {
			if !have[model] {
				unknown[model] = true
			}
		}
	}
	if len(unknown) == 0 {
		return ""
	}
	first := slices.Min(slices.Collect(maps.Keys(unknown)))
	message := fmt.Sprintf("gpu_spec names %d model(s) that no node has, such as %.40q", len(unknown), first)
	if suggestion, found := nearmiss.Find(first, slices.Sorted(maps.Keys(have))...); found {
		message += fmt.Sprintf("; the node list has %q", suggestion)
	}
	return message
}
