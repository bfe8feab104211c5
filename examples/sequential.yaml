# Turn a change into a release note: one agent drafts, and the next edits.
#   retinue run examples/sequential.yaml "Exports now stream, so large reports no longer time out."
agents:
  - name: drafter
    system_prompt: Write a release note of two sentences about the change in the task.
  - name: editor
    system_prompt: Shorten the drafter's note to one plain sentence. Reply with that sentence alone.

orchestrations:
  - name: release-note
    strategy: sequential
    participants: [drafter, editor]
