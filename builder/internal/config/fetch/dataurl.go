package fetch

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// DataURL is a decoded data URL.
type DataURL struct {
	Bytes []byte
	// Strict is the URL in a form that Ignition reads too.
	Strict string
	// Warning says why a plain payload may not be what its author meant, or is empty.
	Warning string
}

// Scheme returns a source's scheme in lower case, or "".
func Scheme(source string) string {
	scheme, _, found := strings.Cut(strings.TrimSpace(source), ":")
	if !found || len(scheme) > 16 {
		return ""
	}
	return strings.ToLower(scheme)
}

// ParseDataURL decodes a data URL. The media type changes nothing, and base64
// may be wrapped or unpadded.
func ParseDataURL(source string) (DataURL, error) {
	header, payload, found := strings.Cut(strings.TrimLeft(source, " \t\r\n"), ",")
	if !found {
		return DataURL{}, placeholderOr(source, errors.New("the data URL has no comma before its payload; write data:,TEXT or data:;base64,BASE64"))
	}
	kind := strings.ToLower(strings.Join(strings.Fields(header), ""))
	switch {
	case strings.HasSuffix(kind, ";base64"):
		if isBlank(strings.TrimSpace(payload)) {
			return DataURL{}, fmt.Errorf("%s is an unexpanded placeholder; put the output of base64 -w0 in its place", strings.TrimSpace(payload))
		}
		return parseBase64(source, header, payload)
	case strings.Contains(kind, "base64"):
		return DataURL{}, errors.New("the payload would not be decoded, since \";base64\" must come right before the comma; write data:;base64,BASE64")
	}
	// A YAML block ends in a line break that is no part of the URL.
	trimmed := strings.TrimRight(payload, "\r\n")
	if strings.ContainsAny(trimmed, "\r\n") {
		return DataURL{}, errors.New("the data URL has a raw line break, which may be content or wrapping; write %0A for content, or use base64")
	}
	// A URL may hold $( and ) unescaped, so in an encoded script they are the shell's.
	if found := document.Placeholder(trimmed); strings.ContainsFunc(found, needsEscape) {
		return DataURL{}, fmt.Errorf("%s is an unexpanded placeholder; %s, or percent-encode it if it is meant as text", found, document.ExpandFirst)
	}
	text, err := url.PathUnescape(trimmed)
	if err != nil {
		if found := document.Variable(trimmed); strings.HasPrefix(found, "%") {
			return DataURL{}, placeholderOr(found, err)
		}
		return DataURL{}, fmt.Errorf("the data URL has an %w; write %%25 for a percent sign", err)
	}
	parsed := DataURL{Bytes: []byte(text), Strict: source, Warning: payloadWarning(trimmed)}
	if strings.ContainsFunc(trimmed, needsEscape) || len(header)+1+len(trimmed) != len(source) {
		parsed.Strict = Encode(parsed.Bytes)
	}
	return parsed, nil
}

func payloadWarning(payload string) string {
	switch {
	case strings.ContainsFunc(payload, needsEscape):
		return "the data URL has raw spaces or other characters that Ignition refuses, and they are kept as written; percent-encode them"
	case strings.HasPrefix(payload, "base64,"), strings.HasPrefix(payload, "base64;"):
		return "the payload starts with \"base64\", and is not decoded; for that, write data:;base64,BASE64"
	case strings.HasPrefix(payload, "$") && payload == document.Variable(payload):
		return payload + " looks like an unexpanded placeholder, and is kept as written; if it is one, " + document.ExpandFirst
	case isEncodedText(payload):
		return "the payload looks like base64, and is not decoded; for that, write data:;base64,BASE64"
	}
	return ""
}

var blankWord = regexp.MustCompile(`(?i)^\w*(base_?64|encoded|change_?me|replace|placeholder|content)\w*$`)

// isBlank reports whether a payload is a word such as CHANGEME, which decodes, but to noise.
func isBlank(payload string) bool {
	if len(payload) > 64 || !blankWord.MatchString(payload) {
		return false
	}
	data, err := base64.RawStdEncoding.DecodeString(payload)
	return err != nil || !isText(data)
}

// isEncodedText reports whether a payload is the base64 of words or lines. That of a key is not.
func isEncodedText(payload string) bool {
	if len(payload) < 16 || strings.Contains(payload, "%") {
		return false
	}
	data, err := base64.StdEncoding.DecodeString(payload)
	return err == nil && bytes.ContainsAny(data, " \n") && isText(data)
}

func isText(data []byte) bool {
	return !bytes.ContainsFunc(data, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' && r != '\t' })
}

// Encode returns a data URL for data.
func Encode(data []byte) string {
	return "data:;base64," + base64.StdEncoding.EncodeToString(data)
}

func needsEscape(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune("<>#\"{}|\\^[]`", r)
}

func parseBase64(source, header, payload string) (DataURL, error) {
	data, err := base64.StdEncoding.DecodeString(payload)
	if err == nil && base64.StdEncoding.EncodedLen(len(data))+len(header)+1 == len(source) && !strings.ContainsAny(header, " \t\r\n") {
		return DataURL{Bytes: data, Strict: source}, nil
	}
	joined := strings.Join(strings.Fields(payload), "")
	if data, err = base64.StdEncoding.DecodeString(joined); err != nil {
		// With no padding to go by, only stray bits at the end show that text was cut short.
		data, err = base64.RawStdEncoding.Strict().DecodeString(strings.TrimRight(joined, "="))
	}
	if err != nil {
		return DataURL{}, placeholderOr(payload, fmt.Errorf("the payload is not base64, or is cut short (%w); encode the file again with base64 -w0", err))
	}
	return DataURL{Bytes: data, Strict: Encode(data)}, nil
}

// placeholderOr blames a placeholder in text, if there is one.
func placeholderOr(text string, err error) error {
	if found := document.Variable(text); found != "" {
		return errors.New(document.Unexpanded(found))
	}
	return err
}
