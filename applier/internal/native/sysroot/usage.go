package sysroot

import "github.com/hostlayer/hostlayer/layers"

// Block is the unit in which a host's needs are counted.
const Block = 4096

// FileNeeds returns what one file of size bytes takes. A directory counts as a file of one Block.
func FileNeeds(size int64) layers.Usage {
	return layers.Usage{Bytes: (size + Block - 1) / Block * Block, Inodes: 1}
}
