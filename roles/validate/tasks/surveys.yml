---
- name: Survey
  ansible.builtin.import_tasks: survey.yml

- name: Survey the subnets that looked alike
  ansible.builtin.include_tasks: survey.yml
  when: _validate_survey.hosts | length > 0
