#!/bin/sh
# Exports the commits that carry the trailer "Series: NAME" as patches, with a proposal as the cover letter.
set -eu

fail() {
	printf 'patch-series: %s\n' "$1" >&2
	exit 1
}

[ $# -eq 3 ] || fail "usage: $0 NAME PROPOSAL FOLDER"
name=$1 proposal=$2 folder=$3
[ -f "$proposal" ] || fail "the cover letter $proposal does not exist"
title=$(awk 'sub(/^# +/, "") { print; exit }' "$proposal")
[ -n "$title" ] || fail "$proposal has no '# ' heading to serve as the subject"

commits=$(git log --reverse --topo-order --format='%H,%(trailers:key=Series,valueonly,unfold,separator=%x2C)' |
	awk -F , -v name="$name" '{ for (i = 2; i <= NF; i++) if ($i == name) { print $1; next } }')
[ -n "$commits" ] || fail "no commit carries the trailer 'Series: $name' (is this a shallow clone?)"

first=$(echo "$commits" | head -n 1)
base=$(git rev-parse --verify --quiet "$first^") || fail "the series has no commit before it (is this a shallow clone?)"
last=$base
for commit in $commits; do
	# A merge has two parents, so it fails this test too.
	[ "$(git rev-parse "$commit^@")" = "$last" ] ||
		fail "the series is not consecutive: $(git log -1 --format='%h (%s)' "$commit") does not directly follow $(git log -1 --format='%h (%s)' "$last")"
	last=$commit
done

mkdir -p "$folder"
rm -f "$folder"/*.patch
# The explicit options overrule personal settings that would change the names or the patches.
git format-patch --quiet --numbered --cover-letter --cover-from-description=none --base="$base" \
	--suffix=.patch --src-prefix=a/ --dst-prefix=b/ --no-attach --output-directory "$folder" "$base..$last"

# git am stops at a mail with no diff, so the cover letter must not match *.patch.
TITLE=$title PROPOSAL=$proposal awk '
	!body && /^(MIME-Version|Content-Type|Content-Transfer-Encoding):/ { next }
	!body && sub(/\*\*\* SUBJECT HERE \*\*\*$/, "") { print $0 ENVIRON["TITLE"]; next }
	!body && $0 == "" {
		print "MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit"
		body = 1
	}
	$0 == "*** BLURB HERE ***" { while ((getline line < ENVIRON["PROPOSAL"]) > 0) print line; next }
	{ print }
' "$folder/0000-cover-letter.patch" >"$folder/0000-cover-letter.txt"
rm "$folder/0000-cover-letter.patch"

printf '%s\n' "$folder/0000-cover-letter.txt" "$folder"/*.patch
printf '\nBase commit: %s\n' "$(git log -1 --format='%H (%s)' "$base")"
printf 'To apply:    git switch --detach %s && git am %s/*.patch\n' "$(git rev-parse --short "$base")" "$folder"
