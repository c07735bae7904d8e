apiVersion: v2
name: predecessor
description: Has the objects of an earlier release, under the names and selector that a test gives it.
version: 0.0.1
