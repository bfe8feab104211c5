# A lead has three workers change one repository side by side, and lands their work on main.
# run.sh tries it on the repository in shop/.
agents:
  - name: lead
    system_prompt: |
      Give each change to a worker, all in one step. Then have the reviewer read their changes.
      Land them with merge_changes, with send_back on and with verify "python3 -m unittest".
      Wait for each worker whose change went back, and merge that one again, until all have landed.
    tools: [merge_changes]
    # The workers inherit these, so nothing in this task waits for a person.
    permission_mode: accept-edits
    allow: [merge_changes, "shell(python3 -m unittest *)"]
    deny: ["read_file(.env)"]

  - name: builder
    description: Makes one change.
    system_prompt: &working Make the change, and run "python3 -m unittest". Do not commit.
    tools: [read_file, search_files, write_file, edit_file, shell]
    isolation: worktree

  # Without one of these programs, give its agent the builder's tools in place of the engine.
  - name: claude-coder
    description: Makes one change.
    system_prompt: *working
    engine: claude
    isolation: worktree

  - name: codex-coder
    description: Makes one change.
    system_prompt: *working
    engine: codex
    isolation: worktree

  - name: reviewer
    description: Reads the workers' changes.
    system_prompt: Read each worker's changes with show_changes, and list their real bugs.
    tools: [show_changes]
    permission_mode: read-only

teams:
  - name: crew
    entry_agent: lead
    relations:
      - {from: lead, to: builder}
      - {from: lead, to: claude-coder}
      - {from: lead, to: codex-coder}
      - {from: lead, to: reviewer}
