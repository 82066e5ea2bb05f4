package store

import (
	"io"
	"sync"
)

const (
	chunkSize = 256 << 10
	// readAhead is how far a download may run ahead of its unpacking.
	readAhead = 4 << 20
)

// stream is a pipe with a buffer, which lets a download and its unpacking run
// side by side. The producer's latest write is held back until its next one, so
// the reader never gets a tar header that the producer goes on to refuse.
type stream struct {
	chunks chan []byte
	// spent takes chunks that were read back to the producer.
	spent chan []byte
	// filled is closed once the buffer is full or the producer has ended.
	filled     chan struct{}
	markFilled func()
	ended      chan struct{}
	abandoned  chan struct{}
	// size and err are the producer's, and final once ended is closed.
	size int64
	err  error

	// reading is the unread end of current.
	writing, current, reading []byte
}

func newStream(produce func(io.Writer) error) *stream {
	s := &stream{
		chunks: make(chan []byte, readAhead/chunkSize), spent: make(chan []byte, readAhead/chunkSize),
		filled: make(chan struct{}), ended: make(chan struct{}), abandoned: make(chan struct{}),
	}
	s.markFilled = sync.OnceFunc(func() { close(s.filled) })
	go func() {
		if s.err = produce(s); s.err == nil {
			s.err = s.send()
		}
		close(s.ended)
		close(s.chunks)
		s.markFilled()
	}()
	return s
}

func (s *stream) Write(p []byte) (int, error) {
	if len(s.writing)+len(p) > chunkSize {
		if err := s.send(); err != nil {
			return 0, err
		}
		select {
		case s.writing = <-s.spent:
		default:
			s.writing = make([]byte, 0, chunkSize)
		}
	}
	s.writing = append(s.writing, p...)
	s.size += int64(len(p))
	return len(p), nil
}

func (s *stream) send() error {
	if len(s.chunks) == cap(s.chunks) {
		s.markFilled()
	}
	select {
	case s.chunks <- s.writing:
		return nil
	case <-s.abandoned:
		return io.ErrClosedPipe
	}
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.reading) == 0 {
		if s.current != nil && len(s.spent) < cap(s.spent) {
			s.spent <- s.current[:0]
		}
		var more bool
		if s.current, more = <-s.chunks; more {
			s.reading = s.current
			continue
		}
		if s.err != nil {
			return 0, s.err
		}
		return 0, io.EOF
	}
	n := copy(p, s.reading)
	s.reading = s.reading[n:]
	return n, nil
}

// fill waits until reading is worth starting. A producer that has ended by then
// needs no close.
func (s *stream) fill() (ended bool, err error) {
	<-s.filled
	select {
	case <-s.ended:
		return true, s.err
	default:
		return false, nil
	}
}

// close stops the producer and returns its error: io.ErrClosedPipe if it was not done.
func (s *stream) close() error {
	close(s.abandoned)
	<-s.ended
	return s.err
}
