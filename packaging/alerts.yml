# Example Prometheus rules for axsupervisor. They expect a scrape job named "axsupervisor".
groups:
  - name: axsupervisor
    rules:
      - alert: AxsupervisorDown
        expr: up{job="axsupervisor"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon on {{ $labels.instance }} is stopped, frozen or out of reach"

      # An agent that someone turned off reports no such problem.
      - alert: AxsupervisorError
        expr: axsupervisor_problem{severity="error", code!="budget_spent"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.code }} on {{ $labels.instance }} {{ $labels.agent }}"
          description: "`axsupervisor status` on that host gives the cause and the fix."

      - alert: AxsupervisorGuardrail
        expr: axsupervisor_problem{code=~"loop_broken|budget_spent"} == 1
        labels: {severity: warning}
        annotations:
          summary: "A guardrail is holding {{ $labels.agent }} back: {{ $labels.code }}"
          description: "Run `axsupervisor why {{ $labels.agent }}` on {{ $labels.instance }}."

      - alert: AxsupervisorBudgetNearlySpent
        expr: 0.8 < axsupervisor_agent_today_usd / axsupervisor_agent_budget_usd < 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has spent {{ $value | humanizePercentage }} of its daily_usd"

      # Waiting is normal for an agent that polls, runs on demand or is held.
      - alert: AxsupervisorQueueWaiting
        expr: >
          axsupervisor_agent_queue_wait_seconds > 3600
          and on (instance, agent) axsupervisor_agent_info{mode="event_listener"}
          and on (instance, agent) axsupervisor_agent_state{state=~"idle|working"} == 1
        labels: {severity: warning}
        annotations:
          summary: "A mention of {{ $labels.agent }} has waited {{ $value | humanizeDuration }}"

      - alert: AxsupervisorMentionsFailing
        expr: >
          sum by (instance, agent) (
            increase(axsupervisor_agent_mentions_total{outcome=~"failed|interrupted|undelivered"}[30m])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Mentions of {{ $labels.agent }} on {{ $labels.instance }} are going unanswered"

      - alert: AxsupervisorAgentOnTwoHosts
        expr: >
          count by (agent_id) (
            axsupervisor_agent_info{agent_id!=""}
            and on (instance, agent) axsupervisor_agent_connected == 1
          ) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent_id }} runs on {{ $value }} hosts, and each answers every mention"
