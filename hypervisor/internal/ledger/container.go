package ledger

// Container is the container that a grant is for.
type Container struct {
	ID string `json:"id"`
}
