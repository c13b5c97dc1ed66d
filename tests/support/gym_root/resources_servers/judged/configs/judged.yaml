judged:
  resources_servers:
    judged:
      entrypoint: app.py
      domain: other
      judge_model_server: {type: responses_api_models, name: policy_model}
judged_agent:
  responses_api_agents:
    outsider:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: judged}
      model_server: {type: responses_api_models, name: policy_model}
