package tree

import "io/fs"

// Memory is a tree whose nodes are in memory, as the builder's are, so that only
// ReadFile can fail.
type Memory interface {
	FS
	// Node is Lstat, and Names is List.
	Node(path string) (Node, bool)
	Names(dir string) []string
}

// Found turns the results of Memory.Node into those of FS.Lstat.
func Found(node Node, ok bool) (Node, error) {
	if !ok {
		return Node{}, fs.ErrNotExist
	}
	return node, nil
}

// Find is Stat for a tree in memory.
func Find(m Memory, name string) (string, Node, bool) {
	resolved, node, _ := Stat(m, name)
	return resolved, node, node.Exists()
}

// Each is Walk for a tree in memory.
func Each(m Memory, dir string, visit func(path string, node Node)) {
	_ = Walk(m, dir, func(path string, node Node) error {
		visit(path, node)
		return nil
	})
}
