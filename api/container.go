package api

// Container names the container that a grant is for.
type Container struct {
	ID string `json:"id"`
}
