package pipelines

import "github.com/lastcall-dev/lastcall/internal/yamltree"

type (
	node     = yamltree.Node
	entry    = yamltree.Entry
	position = yamltree.Position
)

// parse returns the documents of a file that hold something.
func (l *loader) parse(file File) []*node {
	if len(file.Data) > yamltree.LargestFile {
		l.unreadable(file.Name, yamltree.ErrTooLarge)
		return nil
	}
	documents, faults, whole := yamltree.Parse(file.Name, file.Data)
	for _, fault := range faults {
		l.errorf(fault.At, "%s", fault.Message)
	}
	if !whole {
		l.incomplete = true
	} else if len(documents) == 0 {
		l.empty = append(l.empty, position{File: file.Name, Line: 1, Column: 1})
	}
	return documents
}
