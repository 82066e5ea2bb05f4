package registry

import (
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hostlayer/hostlayer/internal/notice"
)

// throttle knows when containers/image sleeps after a 429, as Retry-After tells it
// to. That looks like a stall, and the library speaks of it only in its debug log.
var throttle struct {
	listen sync.Once
	// until is when the last sleep ends, in Unix nanoseconds.
	until atomic.Int64
	log   atomic.Pointer[notice.Log]
}

func watchThrottle(log *notice.Log) {
	throttle.log.Store(log)
	throttle.listen.Do(func() {
		logrus.SetFormatter(throttleFormatter{logrus.StandardLogger().Formatter})
		logrus.SetLevel(logrus.DebugLevel)
	})
}

// throttleFormatter reads the debug entries, and prints none of them.
type throttleFormatter struct{ logrus.Formatter }

func (f throttleFormatter) Format(entry *logrus.Entry) ([]byte, error) {
	if entry.Level < logrus.DebugLevel {
		return f.Formatter.Format(entry)
	}
	var (
		address string
		seconds float64
	)
	if _, err := fmt.Sscanf(entry.Message, "Too many requests to %s sleeping for %f seconds", &address, &seconds); err == nil && seconds > 0 {
		wait := time.Duration(seconds * float64(time.Second))
		// The logger's lock is held here, so no other entry comes between.
		throttle.until.Store(max(throttle.until.Load(), time.Now().Add(wait).UnixNano()))
		if to, err := url.Parse(address); err == nil {
			throttle.log.Load().Infof("%s limits the rate of requests (429); waiting %s", to.Host, wait.Round(time.Second))
		}
	}
	return nil, nil
}
