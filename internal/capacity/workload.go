// Package capacity is `prorata simulate`: it offers a list of jobs to a list of nodes under several
// strategies, and reports how much GPU each of them manages to allocate.
package capacity

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Limits on what is read.
const (
	maxNodeGPUs = 64
	maxGPUs     = 500_000
	maxModels   = 256
	// maxHostFigure is far above any machine's thousandths of a core, or MiB.
	maxHostFigure = 1 << 40
)

// wholeGPU is a GPU in the unit of Job.Milli.
const wholeGPU = 1000

// Job is a row of a job list.
type Job struct {
	Name string
	Host scheduler.Host
	// GPUs is how many it wants, and Milli how many thousandths of each.
	GPUs, Milli int
	// Models are those that it can run on. None means any.
	Models []string
}

func (j *Job) demand() int { return j.GPUs * j.Milli }

// Request returns the job in the scheduler's terms.
func (j *Job) Request() scheduler.Request {
	return scheduler.Request{Count: j.GPUs, Size: scheduler.Fraction(j.Milli, wholeGPU), Host: j.Host, Models: j.Models}
}

// NewNode returns an idle node. Its GPUs have one dimension, as the lists have no GPU memory.
func NewNode(name string, host scheduler.Host, gpus int, model string) scheduler.Node {
	node := scheduler.Node{Name: name, Capacity: host, Available: host, GPUs: make([]scheduler.GPU, gpus)}
	whole := scheduler.Resource{Compute: scheduler.WholeCompute}
	for i := range node.GPUs {
		node.GPUs[i] = scheduler.GPU{UUID: strconv.Itoa(i), Index: i, Model: model, Phase: scheduler.PhaseRunning, Capacity: whole, Available: whole}
	}
	return node
}

func (r *row) host() scheduler.Host {
	return scheduler.Host{CPU: r.number("cpu_milli", maxHostFigure), Memory: r.number("memory_mib", maxHostFigure) << 20}
}

// ReadNodes reads a node list with the columns sn, cpu_milli, memory_mib, gpu and, if wanted, model.
func ReadNodes(path string) (nodes []scheduler.Node, err error) {
	lines, models, total := map[string]int{}, map[string]bool{}, 0
	err = readSheet(path, []string{"sn", "cpu_milli", "memory_mib", "gpu"}, []string{"model"}, func(r *row) {
		name, gpus, model := r.name("sn"), int(r.number("gpu", maxNodeGPUs)), r.text("model")
		if first, repeated := lines[name]; repeated {
			r.fail("the node %.40q is also on line %d", name, first)
		}
		lines[name], models[model], total = r.line, true, total+gpus
		if total > maxGPUs || len(models) > maxModels {
			r.fail("the list passes the limit of %d GPUs or of %d models", maxGPUs, maxModels)
		}
		nodes = append(nodes, NewNode(name, r.host(), gpus, model))
	})
	if err == nil && total == 0 {
		err = fmt.Errorf("%s: no node has a GPU", path)
	}
	return nodes, err
}

// ReadJobs reads a job list with the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli and, if
// wanted, gpu_spec.
func ReadJobs(path string) (jobs []Job, err error) {
	err = readSheet(path, []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, []string{"gpu_spec"}, func(r *row) {
		job := Job{Name: r.name("name"), Host: r.host(), GPUs: int(r.number("num_gpu", maxNodeGPUs))}
		if job.GPUs > 0 || r.text("gpu_milli") != "" {
			job.Milli = int(r.number("gpu_milli", wholeGPU))
		}
		if (job.GPUs == 0) != (job.Milli == 0) {
			r.fail("num_gpu is %d and gpu_milli is %d; both are 0 for a job with no GPU, and neither otherwise", job.GPUs, job.Milli)
		}
		for model := range strings.SplitSeq(r.text("gpu_spec"), "|") {
			if model = strings.TrimSpace(model); model != "" && !slices.Contains(job.Models, model) {
				job.Models = append(job.Models, model)
			}
		}
		jobs = append(jobs, job)
	})
	return jobs, err
}
