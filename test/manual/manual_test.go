// Package manual checks that the manual's links, and the files and make targets in its commands, exist.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")

	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	link        = regexp.MustCompile(`\]\(([^)]*)\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// pages returns the text of each Markdown file by its path.
func pages(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, err := fs.Glob(repository, pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, name := range names {
			texts[name] = read(t, name)
		}
	}
	return texts
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors returns the ids that GitHub gives a page's headings.
func anchors(text string) (ids []string) {
	for _, title := range captures(heading, codeBlock.ReplaceAllString(text, "")) {
		ids = append(ids, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return ids
}

func TestLinksResolveAndReachEveryPage(t *testing.T) {
	texts := pages(t)
	linked := map[string]bool{}
	for page, text := range texts {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
		for _, address := range captures(link, prose) {
			if strings.Contains(address, "://") {
				continue
			}
			file, anchor, hasAnchor := strings.Cut(address, "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
				linked[target] = true
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, address)
			} else if hasAnchor && !slices.Contains(anchors(texts[target]), anchor) {
				t.Errorf("%s links to %s, and there is no such heading", page, address)
			}
		}
	}
	for page := range texts {
		if page != "README.md" && !linked[page] {
			t.Errorf("no page links to %s", page)
		}
	}
}

func TestCommandsNameTargetsAndFilesThatExist(t *testing.T) {
	targets := captures(regexp.MustCompile(`(?m)^([a-z0-9-]+):`), read(t, "Makefile"))
	makeCommand := regexp.MustCompile("(?m)(?:^|`)make ([a-z][a-z0-9-]*)")
	repositoryPath := regexp.MustCompile("[ `]((?:charts|docs|examples|hack|test)/[\\w./-]*\\w)")
	for page, text := range pages(t) {
		blocks := codeBlock.FindAllString(text, -1)
		spans := codeSpan.FindAllString(codeBlock.ReplaceAllString(text, ""), -1)
		code := strings.Join(slices.Concat(blocks, spans), "\n")
		for _, target := range captures(makeCommand, code) {
			if !slices.Contains(targets, target) {
				t.Errorf("%s runs make %s, and there is no such target", page, target)
			}
		}
		for _, name := range captures(repositoryPath, code) {
			if _, err := fs.Stat(repository, name); err != nil {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}
