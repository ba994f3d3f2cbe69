package install

// Remote returns the directory of the libraries that stand in for the driver on a machine with no GPU.
func (t Tree) Remote() string { return t.lib("remote") }

// WorkerSession returns the path of the binary that serves one of a worker's clients.
func (t Tree) WorkerSession() string { return t.lib("worker-session") }
