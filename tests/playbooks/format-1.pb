# Clerk

## Main
Get the menu.
### Triggers
- At the beginning

# Chair

```python
@playbook
def Price(dish: str) -> int:
    with open("priced", "a") as file:
        file.write(dish)
    return 4
```

## Plan
public: true
### Steps
- Tell Clerk "Soon."
- $menu = Menu()
- Return $menu

## Menu
meeting: true
required_attendees: [Cook, Taster]
### Steps
- Ask "Ideas?"
- $verdict = Ask "Agreed?"
- $price = Price("soup")
- SaveArtifact("menu.md", "The menu", "Soup")
- $dish = LoadArtifact("menu.md")
- $day = Ask the user "Which day?"
- Return "{$dish} for {$price} on {$day}. {$verdict}"

# Cook

## Light
### Triggers
- At the beginning
### Steps
- Choose a $pot
- Return "Stove on."

## Scrub
### Triggers
- When $pot is chosen
### Steps
- $clean = true

## Menu
meeting: true
### Steps
- Wait for a message
- Say "Soup."
- Wait for a message
- Wait for a message

# Porter

## Lock($news)
### Triggers
- After Light and Main
### Steps
- Return $news
