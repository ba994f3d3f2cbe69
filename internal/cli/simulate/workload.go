// Package simulate is `prorata simulate`: it replays a list of jobs on a list of nodes under several strategies, and
// reports how much GPU capacity each strategy allocates.
package simulate

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Limits on what is read.
const (
	maxNodeGPUs = 64
	maxGPUs     = 500_000
	maxNodes    = 500_000
	maxModels   = 256
	// maxHostValue is far above any machine's thousandths of a core, or MiB.
	maxHostValue = 1 << 40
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
		node.GPUs[i] = scheduler.GPU{
			UUID:      strconv.Itoa(i),
			Index:     i,
			Model:     model,
			Phase:     scheduler.PhaseRunning,
			Capacity:  whole,
			Available: whole,
		}
	}
	return node
}

// host reads the CPU and memory of the row that has this name, and refuses a totals row.
func (r *row) host(name string) scheduler.Host {
	host := scheduler.Host{CPU: r.number("cpu_milli", maxHostValue), Memory: r.number("memory_mib", maxHostValue) << 20}
	r.totals.add(host, r.line)
	if r.totals.isLabelled(name) {
		r.fail("this looks like the sum of other rows; remove it, or give it another name")
	}
	return host
}

var (
	nodeList = csvSchema{[]string{"sn", "cpu_milli", "memory_mib", "gpu"}, "model"}
	jobList  = csvSchema{[]string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, "gpu_spec"}
)

// ReadNodes reads a node list with the columns sn, cpu_milli, memory_mib, gpu and, if wanted, model.
// Warnings go to warn, unless it is nil.
func ReadNodes(path string, warn func(string)) ([]scheduler.Node, error) {
	// A node with its GPUs is large, so none is made until the whole list is known to be good.
	type entry struct {
		name, model string
		host        scheduler.Host
		gpus        int
	}
	var entries []entry
	lines := map[string]int{}
	models := map[string]string{}
	total := 0
	err := readCSV(path, nodeList, warn, func(r *row) {
		name := r.name("sn")
		host := r.host(name)
		gpus := int(r.number("gpu", maxNodeGPUs))
		if first, repeated := lines[name]; repeated {
			r.fail("the node %.40q is also on line %d", name, first)
		}
		model, seen := models[r.text("model")]
		if !seen {
			model = modelName(r.text("model"))
			models[r.text("model")] = model
		}
		lines[name] = r.line
		total += gpus
		if len(lines) > maxNodes || total > maxGPUs || len(models) > maxModels {
			r.fail("the list exceeds the limit of %d nodes, %d GPUs or %d models", maxNodes, maxGPUs, maxModels)
		}
		entries = append(entries, entry{name, model, host, gpus})
	})
	if err != nil {
		return nil, err
	}
	if total == 0 {
		return nil, fmt.Errorf("%s: no node has a GPU", path)
	}
	nodes := make([]scheduler.Node, len(entries))
	for i, e := range entries {
		nodes[i] = NewNode(e.name, e.host, e.gpus, e.model)
	}
	return nodes, nil
}

// ReadJobs reads a job list with the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli and, if
// wanted, gpu_spec. Warnings go to warn, unless it is nil.
func ReadJobs(path string, warn func(string)) ([]Job, error) {
	// Growing one slice to a million jobs would hold two copies of it at once.
	const batchSize = 4096
	var batches [][]Job
	known := specs{models: map[string][]string{}}
	err := readCSV(path, jobList, warn, func(r *row) {
		name := r.name("name")
		job := Job{Name: name, Host: r.host(name), GPUs: int(r.number("num_gpu", maxNodeGPUs))}
		if job.GPUs > 0 || r.text("gpu_milli") != "" {
			job.Milli = int(r.number("gpu_milli", wholeGPU))
		}
		if (job.GPUs == 0) != (job.Milli == 0) {
			r.fail("num_gpu is %d and gpu_milli is %d; set both to 0 for a job with no GPU, or both above 0",
				job.GPUs, job.Milli)
		}
		var err error
		job.Models, err = known.parse(r.text("gpu_spec"))
		if err != nil {
			r.fail("%w", err)
		}
		if len(batches) == 0 || len(batches[len(batches)-1]) == batchSize {
			batches = append(batches, make([]Job, 0, batchSize))
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], job)
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(batches...), nil
}
