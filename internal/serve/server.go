package serve

import (
	"context"
	"encoding/json"
	"errors"
)

// What a [Server]'s check may find at its port.
var (
	ErrNoAnswer    = errors.New("nothing answers")
	ErrOtherServer = errors.New("something else answers")
)

// Server is a source that takes requests. Serve runs on every replica of a controller, whether or not it leads, until ctx ends.
type Server interface {
	Serve(ctx context.Context)
}

// FileFollower is a [Server] whose settings name a file that may change, such as a mounted Secret.
type FileFollower interface {
	// FollowFiles is called before Serve, and after each reload, with a function that renders the settings afresh.
	FollowFiles(readSettings func() (json.RawMessage, error))
}
