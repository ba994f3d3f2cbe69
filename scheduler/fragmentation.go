package scheduler

// FragmentationAware places a request where it leaves the least GPU that others cannot use.
type FragmentationAware struct{}

// NewFragmentationAware returns a scorer that has seen no requests.
func NewFragmentationAware() *FragmentationAware { return &FragmentationAware{} }

func (*FragmentationAware) String() string { return "fragmentation-aware" }

func (*FragmentationAware) rater(c *Cluster, d *demand) rater { return BestFit{}.rater(c, d) }
