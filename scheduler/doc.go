// Package scheduler chooses GPUs for requests. It does no I/O, and is deterministic.
//
// It has two levels. On a plain list of GPUs, a [FilterRegistry] narrows the candidates and a [Strategy] picks among
// those that are left.
//
// A [Cluster] adds nodes, host resources and links between devices, and tracks what is allocated. [Cluster.Decide]
// filters for a [Request], has a [Scorer] rate every way to place it, and returns a [Decision] that says what each
// filter removed and what each option cost. The default scorer, [FragmentationAware], learns the mix of requests from
// [Cluster.Observe].
package scheduler
